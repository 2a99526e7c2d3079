#include <cmath>

#include <tensortap/port.hpp>
#include <tensortap/trial.hpp>

#include "adapter.hpp"
#include "emulated_gpu.hpp"
#include "support.hpp"

namespace tensortap {
namespace {

class Flight : public InTemporaryDirectory {
 protected:
  /// The input at step n is {n, `second`}.
  static void run(Hook& hook, int first, int end, float second = 0) {
    for (int n = first; n < end; ++n) {
      const auto step = hook.step(Mode::train);
      hook.port().record(hook.port().declare({"x", Role::input}),
                         floats({static_cast<float>(n), second}).view());
      hook.port().record(hook.port().declare({"w", Role::weight}), floats({1, 2}).view());
    }
  }
  static std::vector<double> value(const std::filesystem::path& trial, const char* name, int step) {
    return to_doubles(Trial(trial).tensor(name).value(step).view());
  }

  std::filesystem::path recordings = dir / "flight_recorder";
};

TEST_F(Flight, WritesNothingInAHealthyRun) {
  Hook hook(dir, {.flight_recorder = {"inputs"}});
  run(hook, 0, 5, -INFINITY);  // A mask.
  hook.close();
  EXPECT_FALSE(exists(recordings));
  EXPECT_FALSE(Trial(dir).tensor("x").sample(4).whole);
}

TEST_F(Flight, TheFirstNanWritesTheLastStepsOfTheChosenCollections) {
  Hook hook(dir, {.flight_recorder = {"inputs"}, .flight_recorder_steps = 2});
  run(hook, 0, 7);
  run(hook, 7, 10, NAN);
  hook.close();
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(recordings), {}), 1);
  EXPECT_THAT(Trial(recordings / "step_7").steps(), ElementsAre(6, 7));
  EXPECT_THAT(Trial(recordings / "step_7").tensor_names(), ElementsAre("x"));
  EXPECT_THAT(value(recordings / "step_7", "x", 6), ElementsAre(6, 0));
  EXPECT_THAT(value(recordings / "step_7", "x", 7), ElementsAre(7, testing::IsNan()));
}

TEST_F(Flight, ADumpHasTheOpenStepWithItsLastUnscaledGradientAndOverwritesNothing) {
  Hook hook(dir, {.flight_recorder = {"inputs", "gradients"}});
  run(hook, 0, 5);
  const auto step = hook.step(Mode::train);
  hook.set_loss_scale(4);
  for (const float size : {4.0F, 8.0F})
    hook.port().record(hook.port().declare({"g", Role::gradient}), floats({size, -size}).view());
  const std::filesystem::path first = hook.dump();
  EXPECT_THAT(Trial(first).steps(), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(value(first, "g", 5), ElementsAre(2, -2));
  EXPECT_NE(hook.dump(), first);
}

TEST_F(Flight, HoldsFewerStepsThanAskedRatherThanPassTheBufferLimit) {
  Hook hook(
      dir,
      {.max_buffer_bytes = 1 << 20, .flight_recorder = {"batch"}, .flight_recorder_steps = 50});
  const Array batch = floats(std::vector<float>(100'000, 1));
  hook.get_collection("batch").include("^images$");
  for (int n = 0; n < 10; ++n) {
    const auto step = hook.step(Mode::train);
    hook.save_tensor("images", batch.view(), {"batch"});
  }
  EXPECT_THAT(Trial(hook.dump()).steps(), ElementsAre(8, 9));
  hook.close();
  EXPECT_FALSE(Trial(dir).tensor("images").sample(9).whole);
}

TEST_F(Flight, KeepsTheFailingStepThoughTheHostHasRunAheadOfTheGpu) {
  EmulatedGpu& gpu = EmulatedGpu::get();
  Hook hook(dir, {.flight_recorder = {"inputs"}, .flight_recorder_steps = 1});
  std::deque<Array> batches;
  const int waits = gpu.waits;
  gpu.hold(true);
  for (const float first : {0.0F, NAN, 2.0F, 3.0F}) {
    const auto step = hook.step(Mode::train);
    hook.port().record(hook.port().declare({"x", Role::input}),
                       on_gpu(batches.emplace_back(floats({first, 5})).view()));
  }
  gpu.hold(false);
  hook.close();
  EXPECT_EQ(gpu.waits, waits);
  EXPECT_THAT(value(recordings / "step_1", "x", 1), ElementsAre(testing::IsNan(), 5));
}

TEST_F(Flight, MistakesAreNamed) {
  EXPECT_THAT([&] { Hook(dir).dump(); }, fails_with("flight recorder is off"));
  EXPECT_THAT([&] { Hook(dir, {.flight_recorder = {"inputs"}}).dump(); },
              fails_with("no step yet"));
  EXPECT_THAT([&] { Hook(dir, {.flight_recorder = {"input"}}).port().start(); },
              fails_with("did you mean 'inputs'"));
}

TEST_F(Flight, ADumpAtANanLossIsWrittenAtOnceAndGainsTheRestOfItsStep) {
  Hook hook(dir, {.flight_recorder = {"weights", "gradients"}});
  const std::filesystem::path dumped = dir / "flight_recorder" / "step_0";
  {
    const auto step = hook.step(Mode::train);
    hook.port().record(hook.port().declare({"w", Role::weight}), floats({1, 2}).view());
    report_loss(hook, floats({NAN}).view(), floats({1}).view());
    EXPECT_THAT(Trial(dumped).tensor_names(), ElementsAre("w"));
    hook.port().record(hook.port().declare({"g", Role::gradient}), floats({3, NAN}).view());
  }
  hook.close();
  EXPECT_THAT(Trial(dumped).tensor_names(), ElementsAre("g", "w"));
  EXPECT_THAT(Trial(dumped).steps(), ElementsAre(0));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dumped.parent_path()), {}), 1);
}

}  // namespace
}  // namespace tensortap
