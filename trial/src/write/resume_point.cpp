#include "write/resume_point.hpp"

#include "read/worker_log.hpp"

namespace tensortap {

History::History(const std::filesystem::path& worker_folder) {
  TensorTable tensors;
  hdf5::OpenFiles files(worker_folder);
  WorkerLog log(worker_folder, tensors, files);
  log.refresh();
  end_ = log.counters();
  if (!log.attempts().empty())
    journal_bytes_ = log.attempts().rbegin()->second.segments.rbegin()->second.journal_bytes();
  for (const Stretch& stretch : log.stretches()) {
    steps_.insert(steps_.end(), stretch.steps().begin(), stretch.steps().end());
  }
}

StepCounters History::at_training_step(int64_t step) const {
  // A loop that never names a mode trains in Mode::global.
  const bool has_train_mode = std::ranges::count(steps_, Mode::train, &Step::mode) > 0;
  const auto trained = [&](const StepCounters& at) {
    return has_train_mode ? at[Mode::train] : at.trained();
  };
  const auto first_hidden = std::ranges::find_if(
      steps_, [&](const Step& row) { return trained(row.counters.after(row.mode)) > step; });
  StepCounters counters = first_hidden == steps_.end() ? end_ : first_hidden->counters;
  counters[Mode::global] += step - trained(counters);
  counters[Mode::train] = step;
  return counters;
}

}  // namespace tensortap
