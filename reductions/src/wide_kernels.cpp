// The vector code that works in float64, compiled once for each instruction set.

#include <algorithm>
#include <cstring>

#include "elements.hpp"
#include "kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "wide_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensortap::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> d;

/// A block as doubles, padded to whole vectors with NaNs, which every sum and extreme passes over.
struct alignas(64) WideBlock {
  std::array<double, block_elements> values;
  size_t padded = 0;

  HWY_INLINE hn::Vec<decltype(d)> at(size_t index) const { return hn::Load(d, &values[index]); }
};

Stats count_and_bound(const WideBlock& block, size_t count) {
  const auto infinity = hn::Set(d, std::numeric_limits<double>::infinity());
  auto min = infinity;
  auto max = hn::Neg(infinity);
  auto abs_min = infinity;
  size_t finite_count = 0;
  size_t zero_count = 0;
  for (size_t i = 0; i < block.padded; i += hn::Lanes(d)) {
    const auto x = block.at(i);
    const auto finite = hn::Lt(hn::Abs(x), infinity);
    min = hn::Min(min, hn::IfThenElse(finite, x, infinity));
    max = hn::Max(max, hn::IfThenElse(finite, x, hn::Neg(infinity)));
    abs_min = hn::Min(abs_min, hn::IfThenElse(finite, hn::Abs(x), infinity));
    finite_count += hn::CountTrue(d, finite);
    zero_count += hn::CountTrue(d, hn::Eq(x, hn::Zero(d)));
  }
  Stats stats{.count = static_cast<int64_t>(count),
              .zero_count = static_cast<int64_t>(zero_count),
              .min = hn::GetLane(hn::MinOfLanes(d, min)),
              .max = hn::GetLane(hn::MaxOfLanes(d, max)),
              .abs_min = hn::GetLane(hn::MinOfLanes(d, abs_min))};
  if (finite_count == count) return stats;
  // Across lanes, emulated vectors turn an infinite extreme into the largest finite number.
  if (finite_count == 0) stats = {.count = stats.count};
  for (size_t i = 0; i < block.padded; i += hn::Lanes(d)) {
    stats.positive_inf_count += hn::CountTrue(d, hn::Eq(block.at(i), infinity));
    stats.negative_inf_count += hn::CountTrue(d, hn::Eq(block.at(i), hn::Neg(infinity)));
  }
  stats.nan_count = static_cast<int64_t>(count - finite_count) - stats.inf_count();
  return stats;
}

/// Fills in the sums and deviations, given the counts and extremes. Values are scaled by a power
/// of two so that squares stay in range, and shifted by the smallest so that little cancels.
void sum_with_care(const WideBlock& block, Stats& stats) {
  const auto n = static_cast<double>(stats.finite_count());
  if (n == 0) return;
  const int exponent = std::clamp(std::ilogb(std::max(-stats.min, stats.max)), -1000, 1000);
  const double unit = std::ldexp(1.0, exponent);
  const auto infinity = hn::Set(d, std::numeric_limits<double>::infinity());
  const auto scale = hn::Set(d, 1 / unit);
  const auto shift = hn::Set(d, stats.abs_min / unit);
  auto positives = hn::Zero(d);
  auto negatives = hn::Zero(d);
  auto offsets = hn::Zero(d);
  auto squares = hn::Zero(d);
  for (size_t i = 0; i < block.padded; i += hn::Lanes(d)) {
    const auto finite = hn::Lt(hn::Abs(block.at(i)), infinity);
    const auto x = hn::IfThenElseZero(finite, hn::Mul(block.at(i), scale));
    const auto offset = hn::IfThenElseZero(finite, hn::Sub(hn::Abs(x), shift));
    positives = hn::Add(positives, hn::Max(x, hn::Zero(d)));
    negatives = hn::Sub(negatives, hn::Min(x, hn::Zero(d)));
    offsets = hn::Add(offsets, offset);
    squares = hn::MulAdd(offset, offset, squares);
  }
  const double positive = hn::GetLane(hn::SumOfLanes(d, positives));
  const double negative = hn::GetLane(hn::SumOfLanes(d, negatives));
  const double mean_offset = hn::GetLane(hn::SumOfLanes(d, offsets)) / n;
  const double abs_variance =
      std::max(0.0, hn::GetLane(hn::SumOfLanes(d, squares)) / n - mean_offset * mean_offset);
  stats.sum = (positive - negative) * unit;
  stats.l1 = (positive + negative) * unit;
  stats.abs_deviation = std::sqrt(abs_variance) * unit;
  // The two variances differ by mean(|x|)^2 - mean(x)^2, which factors without cancelling.
  stats.deviation = std::sqrt(abs_variance + 4 * (positive / n) * (negative / n)) * unit;
}

template <typename Format, typename Out>
void convert_from(const std::byte* HWY_RESTRICT data, size_t count, Out* HWY_RESTRICT out) {
  for (size_t i = 0; i < count; ++i) {
    typename Format::Bits bits;
    std::memcpy(&bits, data + i * sizeof(bits), sizeof(bits));
    out[i] = static_cast<Out>(Format::value(bits));
  }
}

template <typename Out>
void convert(DType dtype, const std::byte* data, size_t count, Out* out) {
  visit_format(dtype, [&]<typename Format>(Format) { convert_from<Format>(data, count, out); });
}

Stats careful_stats_here(DType dtype, const std::byte* data, size_t count, const Stats* bounds) {
  WideBlock block;
  convert(dtype, data, count, block.values.data());
  for (block.padded = count; block.padded % hn::Lanes(d) != 0; ++block.padded) {
    block.values[block.padded] = std::numeric_limits<double>::quiet_NaN();
  }
  Stats stats = bounds != nullptr ? *bounds : count_and_bound(block, count);
  sum_with_care(block, stats);
  return stats;
}

void find_bins_here(const double* HWY_RESTRICT values, size_t count, const Stats& range, int bins,
                    int32_t* HWY_RESTRICT out) {
  // Scaling by a power of two keeps the width of the range, and its inverse, finite.
  const int exponent = std::clamp(std::ilogb(std::max(-range.min, range.max)), -1000, 1000);
  const double scale = std::ldexp(1.0, -exponent);
  const double low = range.min * scale;
  const double density = bins / (range.max * scale - low);
  const double last = bins - 1;
  for (size_t i = 0; i < count; ++i) {
    const double place = (values[i] * scale - low) * density;
    const bool finite = std::abs(place) < std::numeric_limits<double>::infinity();
    out[i] = static_cast<int32_t>(finite ? (place < last ? place : last) : last + 1);
  }
}

void widen_here(DType dtype, const std::byte* data, size_t count, double* out) {
  convert(dtype, data, count, out);
}

void to_floats_here(DType dtype, const std::byte* data, size_t count, float* out) {
  convert(dtype, data, count, out);
}

}  // namespace
}  // namespace tensortap::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap {

HWY_EXPORT(careful_stats_here);
HWY_EXPORT(find_bins_here);
HWY_EXPORT(widen_here);
HWY_EXPORT(to_floats_here);

Stats careful_stats(DType dtype, const std::byte* data, size_t count, const Stats* bounds) {
  return HWY_DYNAMIC_DISPATCH(careful_stats_here)(dtype, data, count, bounds);
}

void find_bins(const double* values, size_t count, const Stats& range, int bins, int32_t* out) {
  HWY_DYNAMIC_DISPATCH(find_bins_here)(values, count, range, bins, out);
}

void widen(DType dtype, const std::byte* data, size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(to_floats_here)(dtype, data, count, out);
}

void widen(DType dtype, const std::byte* data, size_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(widen_here)(dtype, data, count, out);
}

}  // namespace tensortap
#endif
