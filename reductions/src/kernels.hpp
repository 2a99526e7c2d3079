// The vector code's entry points. Each picks the best instruction set when it is first called.
#pragma once

#include <tensortap/stats.hpp>

namespace tensortap {

/// The most elements that `block_stats` takes. A block that needs a second look is still in cache.
inline constexpr size_t block_elements = 8192;

/// The statistics of consecutive elements that begin at checksum page `first_page` of their
/// tensor. The checksum is the sum of their pages' terms.
Stats block_stats(DType dtype, const std::byte* data, size_t count, uint64_t first_page);

/// The same without the checksum, summed with care in float64. `bounds`, if given, already holds
/// the counts and extremes.
Stats careful_stats(DType dtype, const std::byte* data, size_t count, const Stats* bounds);

/// Converts consecutive elements to doubles or floats; a complex one gives its magnitude.
void widen(DType dtype, const std::byte* data, size_t count, double* out);
void widen(DType dtype, const std::byte* data, size_t count, float* out);

/// Each value's bin, of `bins` equal ones between the extremes of `range`, which must differ. A
/// value that is not finite gets the number `bins`.
void find_bins(const double* values, size_t count, const Stats& range, int bins, int32_t* out);

}  // namespace tensortap
