#include <tensortap/tensor_view.hpp>

#include <numeric>

#include "support.hpp"

namespace tensortap {
namespace {

TEST(CopyElements, AnyRangeOfAnyLayoutMatchesIndexArithmetic) {
  std::mt19937_64 random(3);
  for (int round = 0; round < 2000; ++round) {
    const auto dtype = static_cast<DType>(random() % dtype_count);
    const auto width = static_cast<int64_t>(size_of(dtype));
    Shape shape(random() % 5);
    Shape strides(shape.size());
    std::vector<size_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    int64_t extent = 1;
    int64_t origin = 0;
    for (const size_t dim : order) {  // Permuted, stepped, reversed and expanded.
      shape[dim] = 1 + static_cast<int64_t>(random() % (shape.size() > 2 ? 11 : 150));
      strides[dim] = extent * std::array{1, 1, 1, 2, -1, 0}[random() % 6];
      origin -= std::min<int64_t>(strides[dim], 0) * (shape[dim] - 1);
      extent = std::max(extent, std::abs(strides[dim]) * shape[dim]);
    }
    const Array memory = random_bits(dtype, {extent}, random);
    const TensorView view{&memory.bytes[origin * width], dtype, shape, strides};
    const auto first = static_cast<int64_t>(random() % view.count());
    const auto count = 1 + static_cast<int64_t>(random() % (view.count() - first));

    std::vector<std::byte> expected;
    for (int64_t index = first; index < first + count; ++index) {
      int64_t offset = origin;
      int64_t rest = index;
      for (size_t dim = shape.size(); dim-- > 0; rest /= shape[dim]) {
        offset += rest % shape[dim] * strides[dim];
      }
      std::copy_n(&memory.bytes[offset * width], width, std::back_inserter(expected));
    }
    std::vector<std::byte> actual(expected.size());
    copy_elements(view, first, count, actual.data());
    ASSERT_EQ(actual, expected) << "round " << round;
  }
}

TEST(TensorView, AMalformedOneIsRefusedByName) {
  const float value = 0;
  const Shape negative{-1};
  const Shape deep(33, 1);
  EXPECT_THAT([&] { TensorView({&value, DType::float32, negative}).check(); },
              fails_with("negative"));
  EXPECT_THAT([&] { TensorView({&value, DType::float32, deep}).check(); }, fails_with("not 33"));
  EXPECT_THAT([&] { TensorView().check(); }, fails_with("no data"));
}

TEST(Printable, SpellsOutControlsAndKeepsLetters) {
  EXPECT_EQ(printable("a\x1b[2J\n\xc2\x9b é/層"), "a\\x1b[2J\\x0a\\u009b é/層");
}

}  // namespace
}  // namespace tensortap
