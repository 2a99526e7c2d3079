#include "read/worker_log.hpp"

#include <ranges>

#include "format/file_names.hpp"
#include "store/file.hpp"

namespace tensortap {
namespace {

/// About 80 MB, for all of a trial's workers together.
constexpr size_t most_records_remembered = size_t{1} << 19;

}  // namespace

WorkerLog::WorkerLog(std::filesystem::path folder, TensorTable& tensors, hdf5::OpenFiles& files,
                     StepRange range)
    : folder_(std::move(folder)),
      name_(folder_.filename()),
      rank_(file_names::rank_of(name_)),
      tensors_(&tensors),
      files_(&files),
      range_(range) {}

void WorkerLog::refresh() {
  // The lock comes first: a writer that is gone by then has nothing more to write.
  const bool live = is_locked(file_names::lock(folder_));
  stretches_.clear();
  find_attempts();
  damage_.clear();
  for (auto& [number, attempt] : attempts_)
    attempt.refresh(*tensors_, *files_, number == attempts_.rbegin()->first);
  for (auto& [number, attempt] : attempts_) {
    if (attempts_.contains(number + 1)) attempt.check_end(attempts_.at(number + 1));
    if (damage_.empty()) damage_ = attempt.damage();
  }
  if (!attempts_.empty() && attempts_.rbegin()->second.catalog.closed) {
    state_ = TrialState::finished;
  } else {
    // The lock is checked again, in case a writer has resumed meanwhile.
    state_ = live || is_locked(file_names::lock(folder_)) ? TrialState::running
                                                          : TrialState::interrupted;
  }
}

void WorkerLog::find_attempts() {
  // A writer takes back an attempt in which nothing happened, and the next one has its number.
  std::erase_if(attempts_, [](const auto& entry) { return !entry.second.last_step(); });
  size_t expected = 0;
  for (const size_t found : file_names::attempt.list(folder_)) {
    for (const size_t number : {expected, found})
      attempts_.try_emplace(number, file_names::attempt.at(folder_, number), measurement_cache_);
    expected = found + 1;
  }
}

void WorkerLog::line_up(const Jobs& jobs) {
  notes_.clear();
  left_behind_ = false;
  std::optional<StepCounters> last;
  Rewind rewind{range_.end};
  int64_t next_job = Rewind::no_limit;
  for (auto& [number, attempt] : attempts_ | std::views::reverse) {
    if (!last) last = final_counters(attempt.catalog, attempt.last_step());
    const bool is_last = number == attempts_.rbegin()->first;
    const bool live = is_last && state_ == TrialState::running;
    if (const auto missed =
            rank_ ? jobs.started_after(attempt, *rank_, live, next_job) : std::nullopt) {
      rewind.add(*missed);
      left_behind_ |= is_last;
    }
    line_up(attempt, rewinds_[number] = rewind);
    // An attempt says what it hides before its first step. Unless that can be read, any earlier
    // step may be one that it replaced.
    const bool may_hide_all = !attempt.damage().empty() && !attempt.last_step();
    rewind.add(may_hide_all ? Rewind{0} : attempt.catalog.rewind);
    next_job = attempt.catalog.job.number;
  }
  std::ranges::reverse(stretches_);
  std::ranges::reverse(notes_);
  counters_ = last.value_or(StepCounters());
  departed_ = left_behind_ && rank_ >= jobs.writers();
  if (departed_ && state_ == TrialState::interrupted) state_ = TrialState::finished;
}

void WorkerLog::line_up(Attempt& attempt, const Rewind& rewind) {
  for (auto& [number, segment] : attempt.segments | std::views::reverse) {
    const auto steps = std::span(segment.steps()).first(segment.whole_steps());
    const auto rows_kept_by = [&](const Rewind& limit) -> size_t {
      if (steps.empty() || limit.hides(steps.front())) return 0;
      if (!limit.hides(steps.back())) return steps.size();
      const auto kept = [&](const Step& step) { return !limit.hides(step); };
      return std::ranges::partition_point(steps, kept) - steps.begin();
    };
    const Stretch stretch{&attempt, &segment, rows_kept_by({range_.begin}), rows_kept_by(rewind)};
    if (stretch.begin >= stretch.end) continue;
    if (stretches_.empty() ||
        stretch.steps().back().global_step() < stretches_.back().steps().front().global_step()) {
      stretches_.push_back(stretch);
    } else if (damage_.empty()) {
      damage_ = damage_message(segment.path(), "its steps overlap those of " +
                                                   stretches_.back().segment->path().string());
    }
  }
  for (const Note& note : attempt.catalog.notes | std::views::reverse) {
    if (rewind.hides(note.counters, note.mode)) continue;
    Note& visible = notes_.emplace_back(note);
    visible.worker = name();
    visible.last_step = std::min(note.last_step, rewind.global_steps - 1);
  }
}

std::vector<Fact> WorkerLog::facts() const {
  std::vector<Fact> facts;
  for (const auto& [number, attempt] : attempts_) {
    for (const auto& entry : attempt.segments) {
      for (Fact& fact : entry.second.facts()) {
        if (rewinds_.at(number).hides(fact.counters, fact.mode)) continue;
        fact.worker = name_;
        fact.from_earlier_attempt = left_behind_ || number != attempts_.rbegin()->first;
        facts.push_back(std::move(fact));
      }
    }
  }
  return facts;
}

void WorkerLog::require_intact() const {
  if (!damage_.empty()) throw DamagedTrial(damage_);
}

std::optional<Stretch> WorkerLog::find(int64_t step, Mode mode) const {
  // A mode's counter moves on after each of its steps, so its step n is the last row that shows n.
  const auto counter = [&](const Step& row) { return row.counters[mode]; };
  const auto stretch = std::ranges::upper_bound(
      stretches_, step, {}, [&](const Stretch& each) { return counter(each.steps().front()); });
  if (stretch == stretches_.begin()) return std::nullopt;
  const std::span<const Step> steps = std::prev(stretch)->steps();
  const auto row = std::prev(std::ranges::upper_bound(steps.subspan(1), step, {}, counter));
  if (counter(*row) != step || !row->in(mode)) return std::nullopt;
  return std::prev(stretch)->only(std::prev(stretch)->begin + (row - steps.begin()));
}

std::span<const Record> WorkerLog::records(const Stretch& stretch, uint32_t tensor) {
  const auto own = stretch.attempt->own_numbers.find(tensor);
  if (own == stretch.attempt->own_numbers.end()) return {};
  if (remembered_ > most_records_remembered / sharers_) {
    for (const Stretch& each : stretches_) each.segment->forget();
    remembered_ = 0;
  }
  const size_t before = stretch.segment->remembered();
  const std::span<const Record> all = stretch.segment->records(own->second);
  remembered_ += stretch.segment->remembered() - before;
  const auto first = std::ranges::lower_bound(all, stretch.begin, {}, &Record::step);
  return {first, std::ranges::lower_bound(first, all.end(), stretch.end, {}, &Record::step)};
}

void merge_stats(Stats& stats, const Stats& next) {
  if (next.count > std::numeric_limits<int64_t>::max() - stats.count)
    throw DamagedTrial("the trial is damaged: a tensor has more elements than can be counted");
  stats.merge(next);
}

Record merge_parts(std::span<const Record> parts) {
  const auto full =
      std::ranges::find_if(parts, [](const Record& part) { return !part.is(Record::counts_only); });
  const Record& base = full != parts.end() ? *full : parts.front();
  Record merged = base;
  for (const Record& part : parts) {
    if (&part == &base) continue;
    Stats stats = part.stats;
    if (part.is(Record::counts_only) && !base.is(Record::counts_only)) {
      if (stats.all_finite()) continue;
      stats = {stats.count - stats.finite_count(), stats.nan_count, stats.positive_inf_count,
               stats.negative_inf_count};
    }
    merge_stats(merged.stats, stats);
    merged.requested |= part.requested;
    merged.flags |= part.flags & Record::measured;
  }
  const auto broken =
      std::ranges::find_if(parts, [](const Record& part) { return !part.stats.all_finite(); });
  merged.order = (broken != parts.end() ? *broken : parts.front()).order;
  merged.whole =
      std::ranges::all_of(parts, [](const Record& part) { return part.whole != 0; }) ? 1 : 0;
  return merged;
}

}  // namespace tensortap
