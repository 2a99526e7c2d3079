#include "write/disk_budget.hpp"

#include <fmt/format.h>
#include <sys/statvfs.h>

#include <limits>

namespace tensortap {
namespace {

namespace fs = std::filesystem;

constexpr size_t unlimited = std::numeric_limits<size_t>::max() / 2;

struct Space {
  size_t capacity = 0;
  size_t free = unlimited;
};

/// Some network file systems give no size. Writing then goes on until it fails.
Space space_at(const fs::path& folder) {
  struct statvfs disk{};
  if (statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return {};
  return {disk.f_blocks * disk.f_frsize,
          std::min<size_t>(disk.f_bavail * disk.f_frsize, unlimited)};
}

}  // namespace

DiskBudget::DiskBudget(fs::path worker_folder, size_t cap)
    : folder_(std::move(worker_folder)), cap_(cap == 0 ? unlimited : cap) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
    if (!entry.is_symlink() && entry.is_regular_file()) earlier_attempts_ += entry.file_size();
  }
  const Space space = space_at(folder_);
  reserve_ = std::min(space.capacity / 10, (space.free + earlier_attempts_) / 2);
}

void DiskBudget::measure(size_t written) {
  free_ = space_at(folder_).free + written;
  measured_ = true;
}

std::string DiskBudget::refusal(size_t bytes, size_t written) {
  if (!measured_) measure(written);
  refused_ = std::max(refused_, bytes);
  if (earlier_attempts_ + written + refused_ > cap_) {
    return fmt::format(
        "{} has reached max_trial_bytes ({}), so tensors are saved as statistics alone",
        folder_.string(), cap_);
  }
  if (written + refused_ + reserve_ > free_) {
    return fmt::format(
        "the disk of {} is nearly full, so tensors are saved as statistics alone, to leave {} MB "
        "for "
        "checkpoints",
        folder_.string(), reserve_ / 1'000'000);
  }
  refused_ = 0;
  return {};
}

}  // namespace tensortap
