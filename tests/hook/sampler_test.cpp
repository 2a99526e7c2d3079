#include <cmath>

#include <tensortap/port.hpp>
#include <tensortap/trial.hpp>

#include "emulated_gpu.hpp"
#include "support.hpp"

namespace tensortap {
namespace {

/// The parameter says whether the tensors are on the emulated GPU.
class Samples : public InTemporaryDirectory, public testing::WithParamInterface<bool> {
 protected:
  /// Records at each step a tensor whose elements `element` gives, by step and row-major place.
  void run(int steps, const TensorInfo& info, const Shape& shape,
           const std::function<float(int, int64_t)>& element, const char* layer_before = "Linear") {
    Hook hook(dir);
    std::deque<Array> kept;
    for (int n = 0; n < steps; ++n) {
      std::vector<float> values(TensorView{.shape = shape}.count());
      for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element(n, i);
      Array& array = kept.emplace_back(floats(values));
      array.shape = shape;
      const auto step = hook.step(Mode::train);
      hook.port().record(hook.port().declare({"before", Role::layer_output, "", layer_before}),
                         floats({0}).view());
      hook.port().record(hook.port().declare(info),
                         GetParam() ? on_gpu(array.view()) : array.view());
    }
    hook.close();
    const Trial trial(dir);
    for (StepReader reader(trial); reader.next();) {
      const auto values = reader.measurement(
          reader.records()[1], info.role == Role::weight ? MeasurementKind::update_size
                                                         : MeasurementKind::inactive_units);
      if (!values.empty())
        readings[reader.step().global_step()].assign(values.begin(), values.end());
    }
  }

  std::map<int64_t, std::vector<double>> readings;
};

TEST_P(Samples, GiveTheSizeOfAWeightsUpdateAtFewSteps) {
  run(200, {"w", Role::weight}, {30, 70},
      [](int n, int64_t i) { return static_cast<float>(i % 5 + (i % 2 == 0 ? n : -n)) / 4; });
  EXPECT_TRUE(readings.contains(1));
  EXPECT_LT(readings.size(), 12);
  for (const auto& [step, values] : readings) EXPECT_THAT(values, ElementsAre(0.25)) << step;
}

TEST_P(Samples, CountTheActivityOfUnitsOverEnoughRows) {
  // Of 20 units, 5 are never active, 5 in one row of 16, and the rest always.
  run(4, {"relu", Role::layer_output, "", "ReLU"}, {16, 20},
      [](int, int64_t i) { return i % 20 >= 10 || (i % 20 >= 5 && i < 20) ? 1.0F : 0.0F; });
  ASSERT_THAT(readings, ElementsAre(testing::Key(3)));
  EXPECT_NEAR(share_less_active_than(readings[3], 0.05), 0.25, 0.005);
  EXPECT_NEAR(share_less_active_than(readings[3], 0.1), 0.5, 0.005);
}

TEST_P(Samples, TakeAConvolutionsChannelsForUnits) {
  const auto first_channel_alone = [](int, int64_t i) { return i / 100 % 4 == 0 ? 1.0F : -1.0F; };
  run(1, {.name = "bn", .role = Role::layer_output, .consumer = "relu"}, {8, 4, 10, 10},
      first_channel_alone, "Conv2d");
  EXPECT_NEAR(share_less_active_than(readings.at(0), 0.01), 0.75, 0.005);
}

TEST_P(Samples, KnowTheFlatRangeOfASigmoidsInput) {
  // The slope is a tenth of its peak at 3.64.
  run(1, {.name = "fc", .role = Role::layer_output, .consumer = "sigmoid"}, {64, 4},
      [](int, int64_t i) { return std::array{-3.7F, -3.6F, 3.6F, 3.7F}.at(i % 4); });
  EXPECT_NEAR(share_less_active_than(readings.at(0), 0.5), 0.5, 0.005);
}

INSTANTIATE_TEST_SUITE_P(, Samples, testing::Bool());

}  // namespace
}  // namespace tensortap
