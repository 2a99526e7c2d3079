// Lets a test watch, fail or die in the calls by which this process changes the disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

namespace tensortap {

struct DiskCall {
  enum class Kind : uint8_t { write, truncate, sync, rename, remove };
  Kind kind;
  std::filesystem::path path;
};

/// While it lives, `decide` comes before each call, and returns 0 or an errno to fail it with. A
/// write that is failed, or that `decide` dies in, has written half of its bytes.
class DiskCalls {
 public:
  explicit DiskCalls(std::function<int(const DiskCall&)> decide);
  ~DiskCalls();
  DiskCalls(const DiskCalls&) = delete;
  DiskCalls& operator=(const DiskCalls&) = delete;

 private:
  std::function<int(const DiskCall&)> decide_;
};

struct DiskSize {
  size_t capacity;
  size_t free;
};

/// If set, every file system claims this size.
extern std::optional<DiskSize> claimed_disk_size;

}  // namespace tensortap
