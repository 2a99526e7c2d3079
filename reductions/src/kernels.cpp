// The statistics of a block, in vector code that is compiled once for each instruction set.
//
// A block of float32, bfloat16 or float16 gets one quick pass that sums in float32. The result
// itself shows whether float32 was enough. If not, as with extreme magnitudes, and for wider
// types, wide_kernels.cpp takes over.

#include "kernels.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "checksum.hpp"
#include "elements.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensortap::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Vec = hn::Vec<hn::ScalableTag<T>>;
template <typename T>
constexpr hn::ScalableTag<T> tag;
constexpr size_t vector_bytes = hn::MaxLanes(tag<uint8_t>);

template <typename T>
HWY_INLINE Vec<T> load(const std::byte* data) {
  return hn::BitCast(tag<T>, hn::LoadU(tag<uint8_t>, reinterpret_cast<const uint8_t*>(data)));
}

template <typename V>
HWY_INLINE auto total(V lanes) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<V>(), lanes));
}

template <typename Bits>
HWY_INLINE Vec<Bits> magnitudes(Vec<Bits> bits) {
  return hn::And(bits, hn::Set(tag<Bits>, std::numeric_limits<Bits>::max() / 2));
}

/// Through the integer form, so that the compiler computes the two only once.
HWY_INLINE Vec<float> magnitudes(Vec<float> values) {
  return hn::BitCast(tag<float>, magnitudes<uint32_t>(hn::BitCast(tag<uint32_t>, values)));
}

/// The NH products of the vector at `offset` in a page.
HWY_INLINE Vec<uint64_t> products(const std::byte* data, size_t offset) {
  const auto* keys = reinterpret_cast<const std::byte*>(checksum_keys.data());
  const auto keyed = hn::Add(load<uint32_t>(data), load<uint32_t>(keys + offset));
  const auto upper = hn::ShiftRight<32>(hn::BitCast(tag<uint64_t>, keyed));
  return hn::MulEven(keyed, hn::BitCast(tag<uint32_t>, upper));
}

/// The sum of the products of bytes `from` to `to` of a page. The last word is padded with zeros.
HWY_INLINE uint64_t sum_of_products(const std::byte* page, size_t from, size_t to) {
  auto sum = hn::Zero(tag<uint64_t>);
  for (; from + vector_bytes <= to; from += vector_bytes) {
    sum = hn::Add(sum, products(page + from, from));
  }
  if (from < to) {
    std::array<std::byte, vector_bytes> padded{};
    std::memcpy(padded.data(), page + from, to - from);
    const auto words = hn::FirstN(tag<uint64_t>, (to - from + 7) / 8);
    sum = hn::Add(sum, hn::IfThenElseZero(words, products(padded.data(), from)));
  }
  return total(sum);
}

uint64_t checksum(const std::byte* data, size_t bytes, uint64_t page) {
  uint64_t sum = 0;
  for (size_t at = 0; at < bytes; at += checksum_page_bytes) {
    const size_t size = std::min(checksum_page_bytes, bytes - at);
    sum += page_term(sum_of_products(data + at, 0, size), page++);
  }
  return sum;
}

/// The extremes, found by comparing bits as integers: 16-bit types need no widening, and a NaN
/// shows as the largest magnitude.
template <typename Format>
struct Extremes {
  using Bits = Format::Bits;
  using Signed = std::make_signed_t<Bits>;
  static constexpr Bits magnitude_bits = std::numeric_limits<Signed>::max();

  Vec<Signed> most_positive = hn::Set(tag<Signed>, -1);
  Vec<Bits> most_negative = hn::Zero(tag<Bits>);
  Vec<Bits> smallest = hn::Set(tag<Bits>, magnitude_bits);
  Vec<Bits> nonzero = hn::Zero(tag<Bits>);

  // NOLINTNEXTLINE(modernize-use-equals-default): a defaulted one lacks the target's attributes.
  HWY_INLINE Extremes() {}

  template <bool Counting>
  HWY_INLINE void add(Vec<Bits> bits) {
    most_positive = hn::Max(most_positive, hn::BitCast(tag<Signed>, bits));
    most_negative = hn::Max(most_negative, bits);
    if constexpr (Counting) count(bits);
    if constexpr (!Counting) smallest = hn::Min(smallest, magnitudes<Bits>(bits));
  }

  HWY_INLINE void count(Vec<Bits> bits) {
    nonzero = hn::Add(nonzero, hn::Min(magnitudes<Bits>(bits), hn::Set(tag<Bits>, 1)));
  }

  HWY_INLINE bool has_zero() const {
    return !hn::AllFalse(tag<Bits>, hn::Eq(smallest, hn::Zero(tag<Bits>)));
  }

  /// Unless an element is not finite, fills in the extremes and takes the nonzero elements that
  /// were counted out of `zero_count`.
  HWY_INLINE bool finish(Stats& stats) const {
    const Signed positive = hn::GetLane(hn::MaxOfLanes(tag<Signed>, most_positive));
    const Bits negative = hn::GetLane(hn::MaxOfLanes(tag<Bits>, most_negative));
    if (positive >= static_cast<Signed>(Format::infinity)) return false;
    if ((negative & magnitude_bits) >= Format::infinity) return false;
    stats.abs_min = Format::value(hn::GetLane(hn::MinOfLanes(tag<Bits>, smallest)));
    stats.max = positive >= 0 ? Format::value(positive) : -stats.abs_min;
    stats.min = negative > magnitude_bits ? Format::value(negative) : stats.abs_min;
    stats.zero_count -= total(nonzero);
    return true;
  }
};

/// Float32 sums of values, their magnitudes and their squares, taken two vectors at a time. More
/// accumulators would not fit in AVX2's registers, and with fewer the multiplications would queue.
struct Sums {
  Vec<float> sum = hn::Zero(tag<float>);
  Vec<float> l1 = hn::Zero(tag<float>);
  Vec<float> squares_a = hn::Zero(tag<float>);
  Vec<float> squares_b = hn::Zero(tag<float>);

  // NOLINTNEXTLINE(modernize-use-equals-default): as above.
  HWY_INLINE Sums() {}

  HWY_INLINE void add(Vec<float> a, Vec<float> b) {
    sum = hn::Add(sum, hn::Add(a, b));
    l1 = hn::Add(l1, hn::Add(magnitudes(a), magnitudes(b)));
    squares_a = hn::MulAdd(a, a, squares_a);
    squares_b = hn::MulAdd(b, b, squares_b);
  }
};

/// The same in float64.
struct Totals {
  double sum = 0;
  double l1 = 0;
  double squares = 0;

  HWY_INLINE void add(const Sums& sums) {
    sum += total(sums.sum);
    l1 += total(sums.l1);
    squares += total(hn::Add(sums.squares_a, sums.squares_b));
  }

  /// The deviation of `n` numbers that have these squares and this sum, if enough digits survive
  /// the subtraction. No float32 sum takes more than 32 terms, and its error may be magnified six
  /// times: together these keep a variance within 1e-5.
  std::optional<double> deviation(double their_sum, double n) const {
    const double spread = squares - their_sum * their_sum / n;
    return spread * 6 >= squares ? std::optional(std::sqrt(spread / n)) : std::nullopt;
  }
};

/// The first (0) or second (1) vector of floats in the two vectors' worth of elements at `data`.
template <typename Format, int Which>
HWY_INLINE Vec<float> floats_at(const std::byte* data) {
  if constexpr (std::is_same_v<Format, Float32>) {
    return load<float>(data + Which * vector_bytes);
  } else if constexpr (std::is_same_v<Format, Float16>) {
    const hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> half;
    const auto* halves = reinterpret_cast<const hwy::float16_t*>(data);
    return hn::PromoteTo(tag<float>, hn::LoadU(half, halves + Which * hn::Lanes(half)));
  } else if constexpr (Which == 0) {
    return hn::BitCast(tag<float>, hn::ShiftLeft<16>(load<uint32_t>(data)));
  } else {
    return hn::BitCast(tag<float>,
                       hn::And(load<uint32_t>(data), hn::Set(tag<uint32_t>, 0xffff0000)));
  }
}

/// The float32 arithmetic on one block.
template <typename Format>
class QuickPass {
 public:
  HWY_INLINE QuickPass(const std::byte* data, size_t count, uint64_t page)
      : data_(data), bytes_(count * sizeof(Bits)), whole_(bytes_ - bytes_ % stride) {
    stats.count = static_cast<int64_t>(count);
    for (size_t at = 0; at < bytes_; at += checksum_page_bytes) {
      const size_t size = std::min(checksum_page_bytes, bytes_ - at);
      const size_t whole = size - size % stride;
      uint64_t page_sum = 0;
      for (size_t from = 0; from < whole; from += run_bytes) {
        page_sum += add_run(data + at, from, std::min(from + run_bytes, whole));
      }
      if (whole < size) page_sum += sum_of_products(data + at, whole, size);
      stats.checksum += page_term(page_sum, page++);
    }
    if (whole_ < bytes_) add_tail();
    finite = extremes_.finish(stats);
  }

  /// Completes `stats`, unless float32 cannot be trusted with this block.
  HWY_INLINE bool finish() {
    if (!finite) return false;
    const auto n = static_cast<double>(stats.count);
    if (stats.min == stats.max) {
      stats.sum = stats.min * n;
      stats.l1 = stats.abs_min * n;
      return true;
    }
    const double largest = std::max(-stats.min, stats.max);
    if (largest < 0x1p-50 || largest > 0x1p50) return false;
    stats.l1 = totals_.l1;
    std::optional<double> abs_deviation = totals_.deviation(totals_.l1, n);
    if (!abs_deviation && largest > 0x1p-25) abs_deviation = recentre(n);
    const bool one_sign = stats.min >= 0 || stats.max <= 0;
    const std::optional<double> deviation =
        one_sign ? abs_deviation : totals_.deviation(totals_.sum, n);
    if (!abs_deviation || !deviation) return false;
    stats.sum = one_sign ? std::copysign(stats.l1, totals_.sum) : totals_.sum;
    stats.deviation = *deviation;
    stats.abs_deviation = *abs_deviation;
    return true;
  }

  Stats stats;
  /// Whether every element is finite, and so the extremes and counts in `stats` hold.
  bool finite = false;

 private:
  using Bits = Format::Bits;
  /// The bytes that make two vectors of floats.
  static constexpr size_t stride = vector_bytes * sizeof(Bits) / 2;
  static constexpr size_t run_bytes = 32 * stride;
  static constexpr size_t prefetch_bytes = 4096;

  HWY_INLINE Bits element(size_t at) const {
    Bits bits = 0;
    std::memcpy(&bits, data_ + at, sizeof(bits));
    return bits;
  }

  /// If inlined, it has its accumulators spilled under AVX2, and runs at half the speed.
  template <bool Counting>
  HWY_NOINLINE uint64_t sweep(const std::byte* page, size_t from, size_t to) {
    Sums sums;
    Extremes<Format> extremes = extremes_;
    auto page_sum = hn::Zero(tag<uint64_t>);
    for (size_t at = from; at < to; at += stride) {
      for (size_t part = 0; part < stride; part += vector_bytes) {
        if (part % 64 == 0) __builtin_prefetch(page + at + part + prefetch_bytes);
        extremes.template add<Counting>(load<Bits>(page + at + part));
        page_sum = hn::Add(page_sum, products(page + at + part, at + part));
      }
      sums.add(floats_at<Format, 0>(page + at), floats_at<Format, 1>(page + at));
    }
    extremes_ = extremes;
    totals_.add(sums);
    return total(page_sum);
  }

  /// Pads with what changes nothing: zeros for the sums, the first element for the extremes.
  HWY_INLINE void add_tail() {
    const size_t bytes = bytes_ - whole_;
    std::array<std::byte, stride> padded{};
    std::memcpy(padded.data(), data_ + whole_, bytes);
    Sums sums;
    sums.add(floats_at<Format, 0>(padded.data()), floats_at<Format, 1>(padded.data()));
    totals_.add(sums);
    for (size_t part = 0; part < stride; part += vector_bytes) {
      const auto real = hn::FirstN(tag<Bits>, (bytes - std::min(bytes, part)) / sizeof(Bits));
      extremes_.template add<false>(
          hn::IfThenElse(real, load<Bits>(&padded[part]), hn::Set(tag<Bits>, element(0))));
      const auto zero = hn::Eq(magnitudes<Bits>(load<Bits>(&padded[part])), hn::Zero(tag<Bits>));
      stats.zero_count += hn::CountTrue(tag<Bits>, hn::And(real, zero));
    }
  }

  /// Until a zero turns up there is none to count, and after that the least magnitude is known.
  /// So each run does one of the two jobs, and only the run with the first zero is read twice.
  HWY_INLINE uint64_t add_run(const std::byte* page, size_t from, size_t to) {
    const bool counting = extremes_.has_zero();
    const uint64_t page_sum = counting ? sweep<true>(page, from, to) : sweep<false>(page, from, to);
    if (!extremes_.has_zero()) return page_sum;
    stats.zero_count += static_cast<int64_t>((to - from) / sizeof(Bits));
    for (size_t at = from; !counting && at < to; at += vector_bytes)
      extremes_.count(load<Bits>(page + at));
    return page_sum;
  }

  /// For magnitudes that lie close together, as a sigmoid's outputs do: sums their distances from
  /// their mean, which refines `stats.l1` and gives their deviation.
  HWY_INLINE std::optional<double> recentre(double n) {
    const auto centre = static_cast<float>(stats.l1 / n);
    const auto centres = hn::Set(tag<float>, centre);
    Totals distances;
    for (size_t from = 0; from < whole_; from += run_bytes) {
      Sums sums;
      for (size_t at = from; at < std::min(from + run_bytes, whole_); at += stride) {
        sums.add(hn::Sub(magnitudes(floats_at<Format, 0>(data_ + at)), centres),
                 hn::Sub(magnitudes(floats_at<Format, 1>(data_ + at)), centres));
      }
      distances.add(sums);
    }
    for (size_t at = whole_; at < bytes_; at += sizeof(Bits)) {
      const double distance = std::abs(Format::value(element(at))) - centre;
      distances.sum += distance;
      distances.squares += distance * distance;
    }
    stats.l1 = centre * n + distances.sum;
    return distances.deviation(distances.sum, n);
  }

  const std::byte* data_;
  size_t bytes_;
  /// The bytes that fill whole strides.
  size_t whole_;
  Extremes<Format> extremes_;
  Totals totals_;
};

template <typename Format>
Stats float_stats(DType dtype, const std::byte* data, size_t count, uint64_t page);

/// For a block with NaNs or infinities, such as masked scores: counts those, and packs the rest
/// together for a pass of their own.
template <typename Format>
HWY_NOINLINE Stats stats_of_finite(DType dtype, const std::byte* data, size_t count) {
  using Bits = Format::Bits;
  constexpr auto d = tag<Bits>;
  constexpr size_t lanes = hn::MaxLanes(d);
  constexpr auto negative_infinity = static_cast<Bits>(Format::infinity | hwy::SignMask<Bits>());
  alignas(64) std::array<Bits, block_elements + lanes> finite;
  size_t kept = 0;
  size_t positive = 0;
  size_t negative = 0;
  std::array<Bits, lanes> tail;
  tail.fill(Format::infinity + 1);  // A NaN.
  std::memcpy(tail.data(), data + count / lanes * vector_bytes, count % lanes * sizeof(Bits));
  for (size_t i = 0; i < count; i += lanes) {
    const Vec<Bits> bits =
        i + lanes <= count ? load<Bits>(data + i * sizeof(Bits)) : hn::LoadU(d, tail.data());
    const auto is_finite = hn::Lt(magnitudes<Bits>(bits), hn::Set(d, Format::infinity));
    hn::StoreU(hn::Compress(bits, is_finite), d, &finite[kept]);
    kept += hn::CountTrue(d, is_finite);
    positive += hn::CountTrue(d, hn::Eq(bits, hn::Set(d, Format::infinity)));
    negative += hn::CountTrue(d, hn::Eq(bits, hn::Set(d, negative_infinity)));
  }
  const auto* packed = reinterpret_cast<const std::byte*>(finite.data());
  Stats stats = kept > 0 ? float_stats<Format>(dtype, packed, kept, 0) : Stats();
  stats.count = static_cast<int64_t>(count);
  stats.positive_inf_count = static_cast<int64_t>(positive);
  stats.negative_inf_count = static_cast<int64_t>(negative);
  stats.nan_count = static_cast<int64_t>(count - kept - positive - negative);
  return stats;
}

template <typename Format>
Stats float_stats(DType dtype, const std::byte* data, size_t count, uint64_t page) {
  QuickPass<Format> quick(data, count, page);
  if (quick.finish()) return quick.stats;
  Stats stats = quick.finite ? careful_stats(dtype, data, count, &quick.stats)
                             : stats_of_finite<Format>(dtype, data, count);
  stats.checksum = quick.stats.checksum;
  return stats;
}

/// For one-byte types, whose sums float32 holds without rounding that matters.
HWY_NOINLINE Stats byte_stats(DType dtype, const std::byte* data, size_t count) {
  alignas(64) std::array<float, block_elements> floats;
  widen(dtype, data, count, floats.data());
  const auto* bytes = reinterpret_cast<const std::byte*>(floats.data());
  return float_stats<Float32>(DType::float32, bytes, count, 0);
}

Stats block_stats_here(DType dtype, const std::byte* data, size_t count, uint64_t page) {
  if (dtype == DType::float32) return float_stats<Float32>(dtype, data, count, page);
  if (dtype == DType::bfloat16) return float_stats<BFloat16>(dtype, data, count, page);
  if (dtype == DType::float16) return float_stats<Float16>(dtype, data, count, page);
  const size_t width = size_of(dtype);
  const uint64_t sum = checksum(data, count * width, page);
  Stats stats =
      width == 1 ? byte_stats(dtype, data, count) : careful_stats(dtype, data, count, nullptr);
  stats.checksum = sum;
  return stats;
}

}  // namespace
}  // namespace tensortap::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap {

HWY_EXPORT(block_stats_here);

Stats block_stats(DType dtype, const std::byte* data, size_t count, uint64_t first_page) {
  return HWY_DYNAMIC_DISPATCH(block_stats_here)(dtype, data, count, first_page);
}

}  // namespace tensortap
#endif
