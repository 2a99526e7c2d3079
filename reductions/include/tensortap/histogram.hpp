#pragma once

#include <tensortap/stats.hpp>

namespace tensortap {

/// How a tensor's finite elements are spread. Complex ones count by their magnitude.
struct Histogram {
  Stats stats;
  /// For bins of equal width from `stats.min` to `stats.max`; the last includes its upper edge.
  /// There is one if the elements are all equal, and none if none is finite.
  std::vector<int64_t> counts;
};

/// Reads a tensor in host memory twice. Throws Error unless there are 1 to 65,536 `bins`.
Histogram histogram(const TensorView& tensor, int bins);

}  // namespace tensortap
