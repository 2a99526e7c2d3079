#include "write/disk_budget.hpp"

#include <fmt/format.h>

#include <utility>

#include "format/file_names.hpp"
#include "store/folder.hpp"
#include "write/thinning.hpp"

namespace tensortap {
namespace {

constexpr size_t unlimited = size_t{1} << 61;
/// One part in this many of each limit is open only to statistics.
constexpr int64_t statistics_part = 32;
/// Sealing shrinks a journal at least this many times, unless it is very short.
constexpr size_t sealing_gain = 4;

int64_t signed_bytes(size_t bytes) { return static_cast<int64_t>(std::min(bytes, unlimited)); }

}  // namespace

DiskBudget::DiskBudget(std::filesystem::path worker_folder, size_t cap)
    : folder_(std::move(worker_folder)),
      cap_(signed_bytes(cap == 0 ? unlimited : cap)),
      earlier_bytes_(signed_bytes(bytes_below(folder_))),
      earlier_statistics_(bytes_below(folder_, file_names::stats.prefix)) {
  if (const std::optional<DiskSpace> space = disk_space(folder_))
    reserve_ = std::min(signed_bytes(space->capacity / 10),
                        (signed_bytes(space->free) + earlier_bytes_) / 2);
}

void DiskBudget::measure(const Written& written) {
  if (std::exchange(measured_, true)) return;
  // Where the file system gives no size, writing goes on until it fails.
  const std::optional<DiskSpace> space = disk_space(folder_);
  free_ = signed_bytes(space ? space->free : unlimited) + signed_bytes(written.total());
}

std::string DiskBudget::refusal(size_t bytes, const Written& written) {
  measure(written);
  refused_ = std::max(refused_, bytes);
  const int64_t allowed = std::min(allowed_by_cap() - cap_ / statistics_part, allowed_by_disk());
  if (signed_bytes(written.total() + refused_) > allowed ||
      Thinning::begins_at(share_left(written)))
    return explain("tensors are saved as statistics alone");
  refused_ = 0;
  return {};
}

int64_t DiskBudget::room(const Written& written) {
  measure(written);
  return std::min(allowed_by_cap(), allowed_by_disk() + reserve_ / statistics_part) -
         signed_bytes(written.total());
}

double DiskBudget::share_left(const Written& written) {
  const size_t sealed_journal = written.journal / sealing_gain;
  const auto left =
      static_cast<double>(room(written) + signed_bytes(written.journal - sealed_journal));
  const auto used = static_cast<double>(earlier_statistics_ + written.sealed + sealed_journal);
  return left > 0 ? left / (left + used) : 0;
}

std::string DiskBudget::explain(std::string_view consequence) const {
  if (allowed_by_cap() - cap_ / statistics_part <= allowed_by_disk()) {
    return fmt::format("{} is close to max_trial_bytes ({}), so {}", folder_.string(), cap_,
                       consequence);
  }
  return fmt::format("the disk of {} is nearly full, so {}, to leave {} MB for checkpoints",
                     folder_.string(), consequence, reserve_ / 1'000'000);
}

}  // namespace tensortap
