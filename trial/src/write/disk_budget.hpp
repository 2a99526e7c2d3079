#pragma once

#include <filesystem>
#include <string>

namespace tensortap {

/// Decides whether there is room for more whole tensors. They stop at the worker's cap, and short
/// of the space that checkpoints need: a tenth of the disk or, if that is less, half of what would
/// be free without this worker's files.
class DiskBudget {
 public:
  /// A `cap` of 0 is none.
  DiskBudget(std::filesystem::path worker_folder, size_t cap);

  /// Why `bytes` more do not fit once this attempt has `written` so many, or "" if they do. After a
  /// refusal, smaller tensors are refused too, until that one would fit.
  std::string refusal(size_t bytes, size_t written);
  bool refusing() const { return refused_ > 0; }
  /// Has the next `refusal` ask the file system again, since others write to it too.
  void expire() { measured_ = false; }

 private:
  void measure(size_t written);

  std::filesystem::path folder_;
  size_t cap_;
  size_t earlier_attempts_ = 0;
  size_t reserve_ = 0;
  /// What would be free if this attempt had written nothing.
  size_t free_ = 0;
  bool measured_ = false;
  size_t refused_ = 0;
};

}  // namespace tensortap
