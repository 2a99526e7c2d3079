#include "read/trial_data.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <ctime>

#include "format/file_names.hpp"

namespace tensortap {
namespace {

std::filesystem::path existing(std::filesystem::path directory) {
  std::error_code error;
  const std::filesystem::directory_iterator entries(directory, error);
  if (error) throw Error(fmt::format("{} is not a trial: {}", directory.string(), error.message()));
  return directory;
}

/// Other folders, such as those of checkpoints, may be large, so each is listed only once.
bool is_worker_folder(const std::filesystem::directory_entry& entry, bool seen_before) {
  if (is_ranked(entry.path().filename().string())) {
    refuse_link(entry.path());
    if (entry.is_directory()) File(entry.path(), O_RDONLY);  // One that cannot be read is an error.
  } else if (entry.is_symlink()) {
    return false;
  }
  return seen_before ? is_there(layout::attempt.at(entry.path(), 0))
                     : !layout::attempt.list(entry.path()).empty();
}

}  // namespace

TrialData::TrialData(std::filesystem::path directory, StepRange range)
    : path(existing(std::move(directory))),
      files(path),
      absolute_path_(absolute(path)),
      range_(range) {
  refresh();
  if (!workers_.empty()) return;
  if (is_directory(path / "collections") && is_directory(path / "events")) {
    throw Error(
        fmt::format("{0} is a trial of smdebug's; convert it with: python -m tensortap "
                    "import-smdebug {0} NEW_DIRECTORY",
                    path.string()));
  }
  const bool worker_folder = !layout::attempt.list(path).empty();
  throw Error(fmt::format("{} is not a trial: {}", path.string(),
                          worker_folder ? "it is one worker's folder; pass the directory above it"
                                        : "it has no worker folder, such as worker_0"));
}

void TrialData::refresh() {
  files.require_same_folder();
  find_workers();
  for (const auto& worker : workers_) worker->refresh();
  find_frontier();
}

void TrialData::find_workers() {
  const size_t known = workers_.size();
  for (const auto& entry : std::filesystem::directory_iterator(absolute_path_)) {
    const auto [place, added] = entries_.try_emplace(entry.path().filename(), false);
    if (place->second || !is_worker_folder(entry, !added)) continue;
    place->second = true;
    workers_.push_back(std::make_unique<WorkerLog>(entry.path(), tensors, files, range_));
  }
  if (workers_.size() == known) return;
  for (const auto& worker : workers_) worker->share_memory_among(workers_.size());
  std::ranges::sort(workers_, {}, [](const auto& worker) {
    const std::string_view name = worker->name();
    return std::tuple(!worker->ranked(), worker->ranked() ? name.size() : 0, name);
  });
}

void TrialData::find_frontier() {
  // A worker that has not turned up by then may have died, or may have no hook.
  constexpr int64_t seconds_to_wait_for_a_worker = 30;
  const auto present = std::ranges::count_if(workers_, &WorkerLog::ranked);
  frontier_ = std::numeric_limits<int64_t>::max();
  for (const auto& worker : workers_) {
    if (!worker->ranked() || worker->state() != TrialState::running || worker->attempts().empty())
      continue;
    const Catalog& catalog = worker->attempts().rbegin()->second.catalog;
    const bool expects_more = present < catalog.writers &&
                              std::time(nullptr) - seconds_to_wait_for_a_worker < catalog.started;
    frontier_ = std::min(frontier_, expects_more ? 0 : worker->counters()[Mode::global]);
  }
}

TrialState TrialData::state(const std::string& worker) const {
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
  if (!selected.empty()) return selected;
  std::vector<std::string> names;
  for (const WorkerLog* each : select()) names.push_back(each->name());
  throw InvalidWorker(printable(unknown_name("worker", worker, names)));
}

std::vector<WorkerLog*> TrialData::select_intact(const std::string& worker) const {
  std::vector<WorkerLog*> selected = select(worker);
  for (const WorkerLog* each : selected) each->require_intact();
  return selected;
}

std::vector<Place> TrialData::find(int64_t step, Mode mode, const std::string& worker) const {
  std::vector<Place> places;
  bool may_come = false;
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
