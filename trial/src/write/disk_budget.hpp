#pragma once

#include <filesystem>
#include <string>

namespace tensortap {

/// How many bytes an attempt has on disk.
struct Written {
  size_t values = 0;
  /// The stats files, and any journals that could not be sealed.
  size_t sealed = 0;
  size_t journal = 0;

  size_t total() const { return values + sealed + journal; }
};

/// Says how much room a worker has left. There are two limits: the worker's cap, and the space that
/// checkpoints need. That is a tenth of the disk or, if it is less, half of what would be free
/// without this worker's files. A 32nd of the cap, and of that space, is open only to statistics.
class DiskBudget {
 public:
  /// A `cap` of 0 is none.
  DiskBudget(std::filesystem::path worker_folder, size_t cap);

  /// Why a whole tensor of so many `bytes` does not fit, or "" if it does. After a refusal, smaller
  /// tensors are refused too, until that one would fit.
  std::string refusal(size_t bytes, const Written& written);
  bool refusing() const { return refused_ > 0; }

  /// How many more bytes statistics may take. It is negative past a limit.
  int64_t room(const Written& written);
  /// Of all the bytes that statistics may take, the share that is left once the journal is sealed.
  double share_left(const Written& written);
  /// A sentence that names the nearer limit, and says that because of it, `consequence`.
  std::string explain(std::string_view consequence) const;

  /// Has the next call ask the file system again, since others write to it too.
  void expire() { measured_ = false; }

 private:
  void measure(const Written& written);
  /// How many bytes this attempt may write in all, by each limit.
  int64_t allowed_by_cap() const { return cap_ - earlier_bytes_; }
  int64_t allowed_by_disk() const { return free_ - reserve_; }

  std::filesystem::path folder_;
  int64_t cap_;
  /// The size of earlier attempts, and of their statistics.
  int64_t earlier_bytes_;
  size_t earlier_statistics_;
  int64_t reserve_ = 0;
  /// What would be free if this attempt had written nothing.
  int64_t free_ = 0;
  bool measured_ = false;
  size_t refused_ = 0;
};

}  // namespace tensortap
