#include <tensortap/gpu.hpp>

#include "emulated_gpu.hpp"
#include "support.hpp"

namespace tensortap {
namespace {

void expect_same(const Stats& gpu, const Stats& cpu) {
  EXPECT_EQ(gpu.checksum, cpu.checksum);
  EXPECT_EQ(std::tie(gpu.count, gpu.nan_count, gpu.zero_count, gpu.min, gpu.max),
            std::tie(cpu.count, cpu.nan_count, cpu.zero_count, cpu.min, cpu.max));
  EXPECT_NEAR(gpu.deviation, cpu.deviation, 1e-5 * cpu.deviation);
}

TEST(Gpu, OneLaunchCoversAnyMixOfSizesAndTypes) {
  std::mt19937_64 random(11);
  std::vector<Array> arrays;
  for (const int64_t size : {1, 300000, 0, 16384, 16385, 5, 70001}) {
    for (const DType dtype : {DType::float16, DType::int32})
      arrays.push_back(random_bits(dtype, {size}, random));
  }
  std::vector<TensorView> views(arrays.size());
  std::ranges::transform(arrays, views.begin(),
                         [](const Array& array) { return on_gpu(array.view()); });
  const int before = EmulatedGpu::get().launches;
  const std::vector<PendingStats> pending =
      launch_stats(views, std::vector<StatsOptions>(views.size()));
  EXPECT_EQ(EmulatedGpu::get().launches, before + 1);
  for (size_t i = 0; i < arrays.size(); ++i)
    expect_same(pending[i].get(), compute_stats(arrays[i].view()));
}

TEST(Gpu, ALongListIsSplitAndItsPinnedMemoryIsUsedAgain) {
  std::vector<float> values(5000);
  std::vector<TensorView> views;
  views.reserve(values.size());
  for (float& value : values)
    views.push_back(on_gpu({&(value = static_cast<float>(views.size())), DType::float32}));
  size_t pinned = 0;
  for (int round = 0; round < 12; ++round) {
    if (round == 2) pinned = EmulatedGpu::get().pinned_bytes;
    const std::vector<PendingStats> pending =
        launch_stats(views, std::vector<StatsOptions>(views.size()));
    for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(pending[i].get().max, values[i]);
  }
  EXPECT_LE(EmulatedGpu::get().pinned_bytes, pinned + (1 << 20));
}

TEST(Gpu, ATensorBeyondTheMostTilesGetsLargerOnes) {
  std::vector<float> values(35'000'003, 0.25F);
  values.back() = -3;
  const Shape shape{std::ssize(values)};
  const TensorView view{values.data(), DType::float32, shape};
  expect_same(compute_stats(on_gpu(view)), compute_stats(view));
}

TEST(Gpu, StridedTensorsGiveTheSameStatisticsAndCopies) {
  std::mt19937_64 random(12);
  for (const DType dtype :
       {DType::uint8, DType::bfloat16, DType::float32, DType::int64, DType::complex64}) {
    const Array memory = random_bits(dtype, {40000}, random);
    const Shape shape{3, 20, 1, 9, 11};
    for (const Shape& strides :
         {Shape{1980, 1, 7, 220, 20}, Shape{0, 200, 1, -22, 2}, Shape{3960, 198, 0, 22, 2}}) {
      const TensorView view{&memory.bytes[201 * size_of(dtype)], dtype, shape, strides};
      expect_same(compute_stats(on_gpu(view)), compute_stats(view));
      EXPECT_TRUE(Array::copy_of(on_gpu(view)).bytes == Array::copy_of(view).bytes);
    }
  }
}

TEST(Gpu, TheProductIsComputedOnRequest) {
  std::vector<float> values(3000, 1);
  values[7] = -2;
  values[2900] = 3;
  EXPECT_EQ(compute_stats(on_gpu(floats(values).view()), {.product = true}).prod, -6);
}

}  // namespace
}  // namespace tensortap
