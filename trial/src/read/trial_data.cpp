#include "read/trial_data.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <ctime>

#include "format/file_names.hpp"
#include "store/folder.hpp"

namespace tensortap {
namespace {

std::filesystem::path existing(const std::filesystem::path& given) {
  std::filesystem::path directory =
      given.empty() || is_there(given) ? given : local_directory(given);
  std::error_code error;
  list_folder(directory, error);
  if (error) throw Error(fmt::format("{} is not a trial: {}", directory.string(), error.message()));
  return directory;
}

/// Other folders, such as those of checkpoints, may be large, so each is listed only once.
bool is_worker_folder(const std::filesystem::path& path, bool seen_before) {
  const bool ranked = is_ranked(path.filename().native());
  if (ranked) refuse_link(path);
  if (!is_plain_folder(path)) return false;
  if (ranked) File(path, O_RDONLY);  // A rank's folder that cannot be read is an error.
  return seen_before ? is_there(file_names::attempt.at(path, 0))
                     : !file_names::attempt.list(path).empty();
}

/// Whether the worker began so recently that the other ranks of its job may yet turn up.
bool is_starting(const WorkerLog& worker) {
  constexpr double seconds_to_wait_for_a_rank = 30;
  return worker.ranked() && worker.state() == TrialState::running && !worker.attempts().empty() &&
         static_cast<double>(std::time(nullptr)) - seconds_to_wait_for_a_rank <
             worker.attempts().rbegin()->second.catalog.job.started;
}

}  // namespace

TrialData::TrialData(const std::filesystem::path& directory, StepRange range)
    : path(existing(directory)), files(path), absolute_path_(absolute(path)), range_(range) {
  refresh();
  if (!workers_.empty() || reserved_) return;
  if (is_there(path / "collections") && is_there(path / "events")) {
    throw Error(
        fmt::format("{0} is a trial of smdebug's; convert it with: python -m tensortap "
                    "import-smdebug {0} NEW_DIRECTORY",
                    path.string()));
  }
  const bool worker_folder = !file_names::attempt.list(path).empty();
  throw Error(fmt::format("{} is not a trial: {}", path.string(),
                          worker_folder ? "it is one worker's folder; pass the directory above it"
                                        : "it has no worker folder, such as worker_0"));
}

void TrialData::refresh() {
  files.require_same_folder();
  // A hook makes its worker's folder before it gives up its reservation, so this is asked first.
  reserved_ = is_reserved(absolute_path_);
  find_workers();
  jobs_ = {};
  for (const auto& worker : workers_) {
    worker->refresh();
    if (!worker->rank()) continue;
    for (const auto& entry : worker->attempts()) jobs_.add(entry.second.catalog);
  }
  for (const auto& worker : workers_) worker->line_up(jobs_);
  find_frontier();
}

void TrialData::find_workers() {
  const size_t known = workers_.size();
  std::error_code error;
  for (const std::string& name : list_folder(absolute_path_, error)) {
    const auto [place, added] = entries_.try_emplace(name, false);
    if (place->second || !is_worker_folder(absolute_path_ / name, !added)) continue;
    place->second = true;
    workers_.push_back(std::make_unique<WorkerLog>(absolute_path_ / name, tensors, files, range_));
  }
  if (error) throw Error(fmt::format("cannot list {}: {}", path.string(), error.message()));
  if (workers_.size() == known) return;
  for (const auto& worker : workers_) worker->share_memory_among(workers_.size());
  std::ranges::sort(workers_, {}, [](const auto& worker) {
    const std::string_view name = worker->name();
    return std::tuple(!worker->ranked(), worker->ranked() ? name.size() : 0, name);
  });
}

std::vector<int64_t> TrialData::absent_ranks() const {
  std::vector<bool> present(jobs_.writers());
  for (const auto& worker : workers_) {
    const int64_t rank = worker->rank().value_or(jobs_.writers());
    if (rank < jobs_.writers())
      present[rank] = !worker->attempts().empty() && !worker->left_behind();
  }
  std::vector<int64_t> absent;
  for (int64_t rank = 0; rank < jobs_.writers(); ++rank) {
    if (!present[rank]) absent.push_back(rank);
  }
  return absent;
}

std::vector<std::string> TrialData::missing_workers() const {
  std::vector<std::string> names;
  if (std::ranges::none_of(workers_, [](const auto& worker) { return is_starting(*worker); }))
    std::ranges::transform(absent_ranks(), std::back_inserter(names), file_names::worker);
  return names;
}

void TrialData::find_frontier() {
  const bool expects_more = !absent_ranks().empty();
  frontier_ = std::numeric_limits<int64_t>::max();
  for (const auto& worker : workers_) {
    if (!worker->ranked() || worker->state() != TrialState::running || worker->attempts().empty() ||
        worker->departed()) {
      continue;
    }
    const Catalog& catalog = worker->attempts().rbegin()->second.catalog;
    const StepCounters passed = expects_more && is_starting(*worker)
                                    ? catalog.first_counters.value_or(StepCounters())
                                    : worker->counters();
    frontier_ = std::min(frontier_, passed[Mode::global]);
  }
}

TrialState TrialData::state(const std::string& worker) const {
  if (reserved_ && worker.empty()) return TrialState::running;
  for (const TrialState state : {TrialState::running, TrialState::interrupted}) {
    const auto has_it = [&](const WorkerLog* each) { return each->state() == state; };
    if (std::ranges::any_of(select(worker), has_it)) return state;
  }
  return TrialState::finished;
}

std::vector<WorkerLog*> TrialData::select(const std::string& worker) const {
  std::vector<WorkerLog*> selected;
  for (const auto& each : workers_) {
    if (worker.empty() || each->name() == worker) selected.push_back(each.get());
  }
  if (!selected.empty() || worker.empty()) return selected;
  std::vector<std::string> names;
  for (const WorkerLog* each : select()) names.push_back(each->name());
  throw InvalidWorker(printable(unknown_name("worker", worker, names)));
}

WorkerLog& TrialData::first(const std::string& worker) const {
  const std::vector<WorkerLog*> selected = select(worker);
  if (selected.empty()) throw StepNotYetAvailable("the run has not taken its first step");
  return *selected.front();
}

std::vector<WorkerLog*> TrialData::select_intact(const std::string& worker) const {
  std::vector<WorkerLog*> selected = select(worker);
  for (const WorkerLog* each : selected) each->require_intact();
  return selected;
}

std::vector<Place> TrialData::find(int64_t step, Mode mode, const std::string& worker) const {
  std::vector<Place> places;
  bool may_come = reserved_;
  for (WorkerLog* each : select(worker)) {
    if (const auto stretch = each->find(step, mode)) {
      places.push_back({each, *stretch});
    } else if (places.empty()) {
      each->require_intact();
      may_come |= each->state() == TrialState::running && step >= each->counters()[mode];
    }
  }
  if (!places.empty()) return places;
  const std::string where = describe_step(step, mode);
  if (may_come) throw StepNotYetAvailable(fmt::format("the run has not reached {} yet", where));
  throw StepUnavailable(fmt::format("nothing was saved at {}", where));
}

std::string describe_step(int64_t step, Mode mode) {
  return mode == Mode::global ? fmt::format("step {}", step)
                              : fmt::format("{} step {}", to_string(mode), step);
}

void add_steps(std::vector<int64_t>& steps, const std::vector<int64_t>& more) {
  if (steps == more) return;
  std::ranges::set_union(std::exchange(steps, {}), more, std::back_inserter(steps));
}

}  // namespace tensortap
