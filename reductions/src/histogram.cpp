#include <tensortap/histogram.hpp>

#include <array>
#include <cmath>

#include <tensortap/error.hpp>

#include "kernels.hpp"

namespace tensortap {

Histogram histogram(const TensorView& tensor, int bins) {
  if (bins < 1 || bins > 1 << 16) throw Error("a histogram has 1 to 65,536 bins");
  if (tensor.on_gpu()) throw Error("a histogram needs a tensor in host memory");
  const Stats stats = compute_stats(tensor);
  if (stats.finite_count() == 0) return {stats, {}};
  if (stats.min == stats.max) return {stats, {stats.finite_count()}};

  // Neighbours often share a bin, so four sets of counts take turns. Each has a spare bin for what
  // is not finite.
  constexpr size_t sets = 4;
  constexpr size_t block = 1024;
  std::vector<int64_t> counts((bins + 1) * sets);
  std::vector<std::byte> gathered(block * size_of(tensor.dtype));
  std::array<double, block> values{};
  std::array<int32_t, block> places{};
  for (int64_t first = 0; first < stats.count; first += block) {
    const size_t size = std::min<size_t>(block, stats.count - first);
    copy_elements(tensor, first, static_cast<int64_t>(size), gathered.data());
    widen(tensor.dtype, gathered.data(), size, values.data());
    find_bins(values.data(), size, stats, bins, places.data());
    for (size_t i = 0; i < size; ++i) ++counts[places[i] * sets + i % sets];
  }
  Histogram result{stats, std::vector<int64_t>(bins)};
  for (size_t i = 0; i < bins * sets; ++i) result.counts[i / sets] += counts[i];
  return result;
}

}  // namespace tensortap
