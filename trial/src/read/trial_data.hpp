#pragma once

#include "read/worker_log.hpp"

namespace tensortap {

/// A saved step of one worker.
struct Place {
  WorkerLog* worker;
  Stretch stretch;

  const Step& step() const { return stretch.steps().front(); }
};

/// What a Trial and its Tensors share: the logs of all workers.
class TrialData {
 public:
  TrialData(const std::filesystem::path& directory, StepRange range);

  void refresh();
  TrialState state(const std::string& worker) const;
  std::vector<std::string> missing_workers() const;

  /// Whether every ranked worker that is still running has passed this step of `worker`'s.
  bool passed_by_all(const WorkerLog& worker, const Step& step) const {
    return step.global_step() < frontier_ || !worker.ranked();
  }
  /// Whether a list of complete steps has it.
  bool complete(const WorkerLog& worker, const Step& step) const {
    return step.complete != 0 && passed_by_all(worker, step);
  }

  /// The worker of this name or, for an empty name, all of them. Throws InvalidWorker.
  std::vector<WorkerLog*> select(const std::string& worker = {}) const;
  /// The first of those. Throws StepNotYetAvailable if no worker has begun.
  WorkerLog& first(const std::string& worker) const;
  /// The selected workers, for an answer that needs all of their steps. Throws DamagedTrial.
  std::vector<WorkerLog*> select_intact(const std::string& worker = {}) const;
  /// Where the selected workers saved `step`. If none did, throws the error that says why.
  std::vector<Place> find(int64_t step, Mode mode, const std::string& worker = {}) const;

  const std::filesystem::path path;
  TensorTable tensors;
  hdf5::OpenFiles files;

 private:
  void find_workers();
  void find_frontier();
  /// The ranks that should write in the latest job, and have not begun to.
  std::vector<int64_t> absent_ranks() const;

  std::filesystem::path absolute_path_;
  StepRange range_;
  /// A hook has been made for this directory, and has not taken its first step.
  bool reserved_ = false;
  Jobs jobs_;
  /// The first global step that some worker has yet to pass.
  int64_t frontier_ = 0;
  std::vector<std::unique_ptr<WorkerLog>> workers_;
  /// Each entry of the directory that has been looked into, and whether it is a worker's.
  std::map<std::string, bool> entries_;
};

/// "TRAIN step 3", or "step 3" for a global number.
std::string describe_step(int64_t step, Mode mode);

/// Adds to `steps` those of `more` that it lacks. Both are in order.
void add_steps(std::vector<int64_t>& steps, const std::vector<int64_t>& more);

}  // namespace tensortap
