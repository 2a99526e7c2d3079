#include <tensortap/stats.hpp>

#include <hwy/targets.h>

#include <bit>
#include <functional>
#include <set>

#include "emulated_gpu.hpp"
#include "reference.hpp"
#include "support.hpp"

namespace tensortap {
namespace {

using reference::Real;

void expect_statistics(const Stats& stats, const std::vector<Real>& values) {
  const auto expected = reference::statistics(values);
  for (const auto& [name, exact] : expected) {
    const double actual = stats.get(parse_statistic(name));
    const auto rounded = static_cast<double>(exact);
    if (std::isnan(rounded)) {
      EXPECT_TRUE(std::isnan(actual)) << name << " is " << actual;
    } else if (std::isinf(rounded) || name.ends_with("count")) {
      EXPECT_EQ(actual, rounded) << name;
    } else {
      const Real scale = name == "sum" || name == "mean" ? expected.at("abs_" + name) : exact;
      const Real tolerance = name.ends_with("min") || name.ends_with("max") ? 3e-16 : 1e-5;
      EXPECT_NEAR(actual, rounded, std::abs(scale) * tolerance) << name;
    }
  }
}

constexpr int64_t emulated_gpu = 0;

/// The statistics from whichever target is being tested.
Stats stats_on(int64_t target, const TensorView& tensor) {
  return compute_stats(target == emulated_gpu ? on_gpu(tensor) : tensor);
}

void expect_right_on(int64_t target, const Array& array) {
  SCOPED_TRACE(testing::Message() << to_string(array.dtype) << " x " << array.view().count());
  const Stats stats = stats_on(target, array.view());
  expect_statistics(stats, reference::elements(array));
  EXPECT_EQ(stats.checksum, reference::checksum(array.bytes));
}

/// Runs once for each instruction set that both the build and the machine have, and once for the
/// GPU kernel's arithmetic.
class EveryTarget : public testing::TestWithParam<int64_t> {
 protected:
  EveryTarget() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~EveryTarget() override { hwy::SetSupportedTargetsForTest(0); }

  static void expect_right(const Array& array) { expect_right_on(GetParam(), array); }
  static Stats stats_of(const TensorView& tensor) { return stats_on(GetParam(), tensor); }

  /// Checks values from `draw` as float64, float32, bfloat16 and complex64, at several sizes.
  static void check(const std::function<double()>& draw) {
    for (const size_t size : {2, 38, 1024, 8192, 70002}) {
      std::vector<double> wide(size);
      std::ranges::generate(wide, draw);
      const std::vector<float> single(wide.begin(), wide.end());
      std::vector<uint16_t> brain(size);
      std::ranges::transform(single, brain.begin(),
                             [](float x) { return std::bit_cast<uint32_t>(x) >> 16; });
      expect_right(array_of(DType::float64, wide));
      expect_right(array_of(DType::float32, single));
      expect_right(array_of(DType::bfloat16, brain));
      expect_right(array_of(DType::complex64, single));
    }
  }

  double normal() { return std::normal_distribution()(random); }
  bool chance(double probability) { return std::bernoulli_distribution(probability)(random); }

  std::mt19937_64 random{2718};
};

TEST_P(EveryTarget, RandomBitsOfEveryDtypeMatchTheReference) {
  for (int dtype = 0; dtype < dtype_count; ++dtype) {
    for (const int64_t size : {0, 1, 2, 7, 31, 33, 127, 1025, 4097, 8191, 8193, 20000}) {
      Array array = random_bits(static_cast<DType>(dtype), {size}, random);
      // Clearing one exponent bit leaves finite numbers whose sums fit a double.
      if (is_floating(array.dtype) || is_complex(array.dtype)) {
        const size_t width = size_of(array.dtype) / (is_complex(array.dtype) ? 2 : 1);
        for (size_t top = width - 1; top < array.bytes.size(); top += width) {
          array.bytes[top] &= std::byte{0xbf};
        }
      }
      expect_right(array);
    }
  }
}

TEST_P(EveryTarget, EveryBitPatternOfTheNarrowFloatsIsReadExactly) {
  for (const DType dtype :
       {DType::float16, DType::bfloat16, DType::float8_e4m3fn, DType::float8_e5m2}) {
    for (uint32_t bits = 0; bits < 1U << (8 * size_of(dtype)); ++bits) {
      const auto expected =
          static_cast<double>(reference::element(dtype, reinterpret_cast<std::byte*>(&bits)));
      const TensorView view{&bits, dtype};
      ASSERT_THAT(stats_of(view).get(Statistic::sum), testing::NanSensitiveDoubleEq(expected));
      ASSERT_THAT(to_doubles(view)[0], testing::NanSensitiveDoubleEq(expected));
    }
  }
}

TEST_P(EveryTarget, OrdinaryValues) {
  check([&] { return normal(); });
  check([&] { return std::max(0.0, normal()); });
  check([&] { return -std::exp(normal()); });
  check([&] { return 1 / (1 + std::exp(normal())); });
  check([&] { return chance(0.0003) ? -0.0 : normal(); });
  check([&] { return std::tanh(9 * normal()); });
  check([&] { return chance(0.001) ? 1e6 : normal(); });
}

TEST_P(EveryTarget, HugeAndTinyValues) {
  for (const double scale : {1e30, 1e-30, 1e14, 1e-15, 1e-42})
    check([&] { return scale * normal(); });
  for (const double scale : {1e150, 1e-150}) {
    expect_right(array_of<double>(DType::float64, {scale, -3 * scale, 2 * scale}));
  }
  const Array huge = array_of<double>(DType::float64, {3e300, -4e300});
  EXPECT_DOUBLE_EQ(stats_of(huge.view()).get(Statistic::l2), 5e300);
}

TEST_P(EveryTarget, SpreadFarBelowTheMean) {
  check([&] { return 1e4 + 1e-2 * normal(); });
  check([&] { return (chance(0.5) ? 1e4 : -1e4) + 1e-2 * normal(); });
  check([&] { return (chance(0.0005) ? 1e4 : -1e4) + 1e-2 * normal(); });
}

TEST_P(EveryTarget, RoundingErrorsThatAllPointOneWay) {
  for (int round = 0; round < 60; ++round) {
    const auto value = static_cast<float>(std::exp(normal()));
    std::vector<float> values(8192, value);
    std::fill_n(values.begin(), 1400 + round * 10, 0);
    expect_right(floats(values));
  }
}

TEST_P(EveryTarget, ConstantsHaveNoSpread) {
  for (const float value : {0.0F, -0.0F, 0.1F, -7e20F}) {
    const Array array = floats(std::vector(100003, value));
    expect_right(array);
    EXPECT_EQ(stats_of(array.view()).get(Statistic::std), 0);
  }
}

TEST_P(EveryTarget, NansAndInfinitiesCarryThroughAsInPyTorch) {
  for (const double odd : {NAN, -NAN, INFINITY, -INFINITY}) {
    check([&] { return chance(0.01) ? odd : normal(); });
    check([&] { return odd; });
  }
  check([&] { return chance(0.1) ? normal() * INFINITY : normal(); });
}

TEST_P(EveryTarget, OneNanIsFoundAtAnyPosition) {
  for (size_t at = 0; at < 300; ++at) {
    std::vector<float> values(300, 2);
    values[at] = NAN;
    const Stats stats = stats_of(floats(values).view());
    ASSERT_EQ(stats.nan_count, 1);
    ASSERT_EQ(stats.finite(Statistic::sum), 598);
  }
}

TEST_P(EveryTarget, DataNeedNotBeAlignedToAVector) {
  const Array array = random_bits(DType::bfloat16, {5000}, random);
  const Shape shape{4001};
  const TensorView shifted{array.bytes.data() + 6, array.dtype, shape};
  EXPECT_EQ(stats_of(shifted).checksum, reference::checksum(Array::copy_of(shifted).bytes));
}

INSTANTIATE_TEST_SUITE_P(Gpu, EveryTarget, testing::Values(emulated_gpu));
INSTANTIATE_TEST_SUITE_P(Stats, EveryTarget, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& test) { return hwy::TargetName(test.param); });

auto bits_of(const Stats& stats) { return std::bit_cast<std::array<uint64_t, 14>>(stats); }

TEST(Stats, DoNotDependOnTheThreadCount) {
  std::mt19937_64 random(1);
  std::vector<float> values(4200017);
  std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random); });
  const Array array = floats(values);
  const Stats alone = compute_stats(array.view(), {.threads = 1});
  EXPECT_EQ(alone.checksum, reference::checksum(array.bytes));
  for (const int threads : {2, 3, 4}) {
    EXPECT_EQ(bits_of(compute_stats(array.view(), {.threads = threads})), bits_of(alone));
  }
}

TEST(Stats, DoNotDependOnTheLayout) {
  std::mt19937_64 random(2);
  const Array array = random_bits(DType::int32, {900, 700}, random);
  const Shape shape{700, 900};
  const Shape strides{1, 700};
  const TensorView transposed{array.bytes.data(), array.dtype, shape, strides};
  EXPECT_EQ(bits_of(compute_stats(transposed)),
            bits_of(compute_stats(Array::copy_of(transposed).view())));
}

TEST(Stats, OfLargeChannelsLastMapsDoNotDependOnThreadsOrInstalments) {
  std::mt19937_64 random(3);
  const Shape shape{3, 70, 101, 103};
  const Shape strides{728'210, 1, 7'210, 70};
  const Array memory = random_bits(DType::int32, {3 * strides[0]}, random);
  const TensorView maps{memory.bytes.data(), memory.dtype, shape, strides};
  const auto expected = bits_of(compute_stats(Array::copy_of(maps).view()));
  for (const int threads : {1, 2}) {
    EXPECT_EQ(bits_of(compute_stats(maps, {.threads = threads})), expected);
    StatsPass pass(maps, {.threads = threads});
    pass.advance_to(1'000'000);
    EXPECT_EQ(bits_of(pass.finish()), expected);
  }
}

TEST(Stats, CountMoreThanTwoBillionElements) {
  const std::vector<float> row(1 << 16, 0.5F);
  const Shape shape{(1 << 15) + 1, 1 << 16};
  const Shape strides{0, 1};
  const Stats stats = compute_stats({row.data(), DType::float32, shape, strides});
  EXPECT_EQ(stats.count, 2147549184);
  EXPECT_EQ(stats.sum, 1073774592);
}

TEST(Stats, MergeGivesTheStatisticsOfTheWhole) {
  Stats stats = compute_stats(floats({1e4F, 1e4F + 0.01F}).view());
  stats.merge(compute_stats(floats({}).view()));
  stats.merge(compute_stats(floats({1e4F - 0.02F, 1e4F, 1e4F}).view()));
  expect_statistics(stats, {1e4F, 1e4F + 0.01F, 1e4F - 0.02F, 1e4F, 1e4F});
}

TEST(Stats, ScaleGivesTheStatisticsOfTheScaledTensor) {
  Stats stats = compute_stats(floats({8, -16, 0, 4}).view());
  stats.scale(0.25);
  expect_statistics(stats, {2, -4, 0, 1});
}

TEST(Stats, TheProductIsComputedOnlyOnRequest) {
  const Array array = floats({2, -3, 0.5});
  EXPECT_TRUE(std::isnan(compute_stats(array.view()).prod));
  const Stats stats = compute_stats(array.view(), {.product = true});
  EXPECT_EQ(stats.get(Statistic::prod), -3);
  EXPECT_EQ(stats.get(Statistic::abs_prod), 3);
}

TEST(Stats, ASparseTensorCountsItsImplicitZeros) {
  const Array values = floats({3, 5});
  const Array here = array_of<int64_t>(DType::int64, {1, 4});
  const Array there = array_of<int64_t>(DType::int64, {1, 3});
  const Stats stats = sparse_stats(compute_stats(values.view()), compute_stats(here.view()), 6);
  expect_statistics(stats, {0, 3, 0, 0, 5, 0});
  EXPECT_NE(stats.checksum,
            sparse_stats(compute_stats(values.view()), compute_stats(there.view()), 6).checksum);
}

TEST(Checksum, TellsApartEveryPlacementOfTwoOnes) {
  std::set<uint64_t> seen;
  size_t placements = 0;
  for (size_t first = 0; first < 3000; first += 32) {
    for (size_t second = first + 32; second < 3000; second += 32, ++placements) {
      std::vector<float> values(3000);
      values[first] = values[second] = 1;
      seen.insert(compute_stats(floats(values).view()).checksum);
    }
  }
  EXPECT_EQ(seen.size(), placements);
}

TEST(Statistic, NamesReadBackAndAMisspeltOneGetsTheNearest) {
  EXPECT_EQ(parse_statistic("abs_l2_norm"), Statistic::abs_l2);
  EXPECT_EQ(to_string(parse_statistic("zero_fraction")), "zero_fraction");
  EXPECT_THAT([] { parse_statistic("varience"); },
              fails_with<ConfigError>("'varience'", "did you mean 'variance'"));
}

TEST(StatsPass, GivesTheSameBitsHoweverItIsAdvanced) {
  std::mt19937_64 random(3);
  const Array array = random_bits(DType::int32, {3'000'001}, random);
  const Stats at_once = compute_stats(array.view(), {.threads = 1});
  for (const int64_t first_part : {1, 70'000, 3'000'001}) {
    StatsPass pass(array.view(), {.threads = 2});
    pass.advance_to(first_part);
    const Stats stats = pass.finish();
    EXPECT_EQ(std::tie(stats.count, stats.sum, stats.deviation, stats.checksum),
              std::tie(at_once.count, at_once.sum, at_once.deviation, at_once.checksum));
  }
}

}  // namespace
}  // namespace tensortap
