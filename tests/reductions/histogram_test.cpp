#include <tensortap/histogram.hpp>

#include <cmath>

#include "support.hpp"

namespace tensortap {
namespace {

std::vector<int64_t> counts_of(const std::vector<double>& values, int bins) {
  return histogram(array_of(DType::float64, values).view(), bins).counts;
}

TEST(Histogram, CountsTheFiniteElementsInEqualBins) {
  EXPECT_THAT(counts_of({0, 0.9, 1, NAN, 2.5, -INFINITY, 4, INFINITY}, 4), ElementsAre(2, 1, 1, 1));
  EXPECT_THAT(counts_of({2, NAN, 2}, 4), ElementsAre(2));
  EXPECT_THAT(counts_of({NAN}, 4), IsEmpty());
}

TEST(Histogram, CopesWithTheWidestAndNarrowestRanges) {
  EXPECT_THAT(counts_of({-1.7e308, -1e300, 1e300, 1e307, 1.7e308}, 2), ElementsAre(2, 3));
  EXPECT_THAT(counts_of({0, 0, 5e-324}, 2), ElementsAre(2, 1));
}

TEST(Histogram, ReadsAStridedTensorOfManyBlocks) {
  std::vector<int32_t> values(6000);
  for (int32_t i = 0; i < 6000; ++i) values[i] = i % 2 == 0 ? i % 6 : 100;
  const Shape shape{3000};
  const Shape strides{2};
  const TensorView even{values.data(), DType::int32, shape, strides};
  EXPECT_THAT(histogram(even, 3).counts, ElementsAre(1000, 1000, 1000));
}

}  // namespace
}  // namespace tensortap
