#pragma once

#include <filesystem>
#include <vector>

#include <tensortap/record.hpp>

namespace tensortap {

/// The steps that a worker's earlier attempts saved, from which a resumed one takes its numbers.
class History {
 public:
  explicit History(const std::filesystem::path& worker_folder);

  /// The counters after the last step that is known to have run.
  const StepCounters& end() const { return end_; }
  /// The counters just before training step number `step`.
  StepCounters at_training_step(int64_t step) const;
  /// The size of the journal in which the last attempt ended, or 0.
  size_t journal_bytes() const { return journal_bytes_; }

 private:
  std::vector<Step> steps_;
  StepCounters end_;
  size_t journal_bytes_ = 0;
};

}  // namespace tensortap
