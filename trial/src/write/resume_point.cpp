#include "write/resume_point.hpp"

#include <chrono>

#include "format/file_names.hpp"

namespace tensortap {
namespace {

namespace fs = std::filesystem;
using Attempts = std::vector<EarlierAttempt>;

/// Every rank reads the folders of this many, so reading all would grow with the square of the job.
constexpr int64_t ranks_consulted = 16;

bool same_size(const Job& a, const Job& b) {
  return a.world_size == b.world_size && a.writers == b.writers;
}

double last_active(const EarlierAttempt& attempt) {
  return last_active(attempt.catalog, attempt.last_step);
}

int64_t job_number(const EarlierAttempt& attempt) { return attempt.catalog.job.number; }

/// The last attempt of each of the first ranks. A lone worker counts only if it is in `job` now.
Attempts last_attempts(const fs::path& directory, const Job& job) {
  Attempts attempts;
  for (int64_t rank = 0; rank < ranks_consulted; ++rank) {
    auto attempt = EarlierAttempt::last(directory / file_names::worker(rank));
    if (attempt && (attempt->catalog.in_job() || rank < job.world_size))
      attempts.push_back(std::move(*attempt));
  }
  return attempts;
}

/// The latest job is this one if its other ranks simply started first: it has the same size, and
/// this worker has not been in it. Otherwise this is the next job.
int64_t number_for(const Job& job, const std::optional<EarlierAttempt>& own, const Attempts& last) {
  if (last.empty()) return own ? job_number(*own) + 1 : 0;
  const EarlierAttempt& latest = *std::ranges::max_element(last, {}, job_number);
  const bool ran_beside_it = own && own->catalog.job.started <= last_active(latest) &&
                             latest.catalog.job.started <= last_active(*own);
  const bool joins = same_size(latest.catalog.job, job) && !ran_beside_it;
  return std::max(job_number(latest) + (joins ? 0 : 1), own ? job_number(*own) + 1 : 0);
}

/// Of each worker's attempts up to its `last`, the one in the job before job `number`.
Attempts in_job_before(int64_t number, Attempts last) {
  Attempts attempts;
  for (EarlierAttempt& each : last) {
    std::optional attempt(std::move(each));
    while (attempt && (job_number(*attempt) >= number ||
                       !final_counters(attempt->catalog, attempt->last_step))) {
      attempt = attempt->previous();
    }
    if (attempt) attempts.push_back(std::move(*attempt));
  }
  if (attempts.empty()) return attempts;
  const Job before = std::ranges::max_element(attempts, {}, job_number)->catalog.job;
  std::erase_if(attempts, [&](const EarlierAttempt& attempt) {
    return job_number(attempt) < before.number && last_active(attempt) < before.started;
  });
  return attempts;
}

StepCounters end_of(const EarlierAttempt& attempt) {
  const Catalog& catalog = attempt.catalog;
  const std::optional<Step>& last = attempt.last_step;
  // A job that died in its first step may have ranks that never began. They count from where that
  // job started, so the others do too.
  if (catalog.job.world_size > 1 && !catalog.closed && catalog.first_counters && last &&
      last->complete == 0 && last->counters.by_mode == catalog.first_counters->by_mode) {
    return last->counters;
  }
  return final_counters(catalog, last).value_or(StepCounters());
}

/// Counters with as many steps of each mode as the larger of `a` and `b` has.
StepCounters furthest(StepCounters a, const StepCounters& b) {
  const auto without_mode = [](const StepCounters& at) { return at.trained() - at[Mode::train]; };
  a[Mode::global] = std::max(without_mode(a), without_mode(b));
  for (const Mode mode : {Mode::train, Mode::eval, Mode::predict}) {
    a[mode] = std::max(a[mode], b[mode]);
    a[Mode::global] += a[mode];
  }
  return a;
}

/// Calls `visit` with the visible steps of `last` and of the attempts before it, last first, until
/// it returns false.
void visit_steps_backwards(const EarlierAttempt& last,
                           const std::function<bool(const Step&)>& visit) {
  Rewind rewind;
  const auto unless_hidden = [&](const Step& step) { return rewind.hides(step) || visit(step); };
  for (std::optional attempt(last); attempt && attempt->visit_steps_backwards(unless_hidden);
       attempt = attempt->previous()) {
    rewind.add(attempt->catalog.rewind);
  }
}

}  // namespace

Job job_of(const WriterOptions& options) {
  const int64_t world_size =
      options.world_size > 0 ? std::max(options.world_size, options.writers) : 0;
  const bool in_world = file_names::rank_of(options.worker).value_or(world_size) < world_size;
  return {.world_size = in_world ? world_size : 0, .writers = options.writers};
}

bool holds_another_job(const fs::path& directory, const WriterOptions& options) {
  const Job job = job_of(options);
  for (int64_t rank = 0; rank < ranks_consulted && job.world_size > 0; ++rank) {
    const auto attempt = EarlierAttempt::last(directory / file_names::worker(rank));
    // A job always has a worker_0, whereas a lone worker of a higher rank may be outside it.
    if (attempt && (rank == 0 || attempt->catalog.in_job()))
      return job_number(*attempt) > 0 || !same_size(attempt->catalog.job, job);
  }
  return false;
}

ResumePoint::ResumePoint(const fs::path& directory, const WriterOptions& options)
    : job_(job_of(options)) {
  job_.started =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  if (!options.resume) return;
  std::optional<EarlierAttempt> own = EarlierAttempt::last(directory / options.worker);
  if (own) {
    own->seal_journals();
    journal_bytes_ = own->journal_bytes;
    job_.number = job_number(*own);
  }
  if (job_.world_size > 0) {
    Attempts last = last_attempts(directory, job_);
    job_.number = number_for(job_, own, last);
    sources_ = in_job_before(job_.number, std::move(last));
  }
  if (sources_.empty() && own) sources_ = in_job_before(Rewind::no_limit, {std::move(*own)});
}

StepCounters ResumePoint::end() const {
  std::optional<StepCounters> end;
  for (const EarlierAttempt& source : sources_)
    end = furthest(end_of(source), end.value_or(end_of(source)));
  return end.value_or(StepCounters());
}

std::pair<StepCounters, Rewind> ResumePoint::before_training_step(int64_t step) const {
  // A loop that never names a mode trains in Mode::global.
  bool has_train_mode = false;
  for (const EarlierAttempt& source : sources_) {
    if (has_train_mode) break;
    visit_steps_backwards(source, [&](const Step& row) {
      has_train_mode = row.mode == Mode::train;
      return !has_train_mode;
    });
  }
  Rewind rewind;
  (has_train_mode ? rewind.train_steps : rewind.trained_steps) = step;
  const auto steps_to_go = [&](const StepCounters& at) {
    return step - (has_train_mode ? at[Mode::train] : at.trained());
  };

  // The ranks that saved a step nearest to that one know best how many evaluations came before it.
  std::optional<StepCounters> nearest;
  for (const EarlierAttempt& source : sources_) {
    StepCounters at = end_of(source);
    visit_steps_backwards(source, [&](const Step& row) {
      if (rewind.hides(row)) at = row.counters;
      return rewind.hides(row);
    });
    if (!nearest || std::abs(steps_to_go(at)) < std::abs(steps_to_go(*nearest))) nearest = at;
    if (steps_to_go(at) == steps_to_go(*nearest)) nearest = furthest(*nearest, at);
  }
  StepCounters counters = nearest.value_or(StepCounters());
  counters[Mode::global] += steps_to_go(counters);
  counters[Mode::train] = step;
  rewind.global_steps = counters[Mode::global];
  return {counters, rewind};
}

}  // namespace tensortap
