// The asynchronous path, against an emulated GPU.

#include <tensortap/port.hpp>
#include <tensortap/trial.hpp>

#include "adapter.hpp"
#include "emulated_gpu.hpp"
#include "support.hpp"

namespace tensortap {
namespace {

class OnGpu : public InTemporaryDirectory {
 protected:
  ~OnGpu() override { gpu.in_capture = gpu.fails = false; }

  /// A tensor whose memory lasts as long as the test.
  TensorView tensor(Array array, int device = 0) {
    return on_gpu(kept.emplace_back(std::move(array)).view(), device);
  }
  void record(const std::string& name, Role role, const TensorView& view) {
    hook.port().record(hook.port().declare({name, role}), view);
  }
  std::vector<double> value(const std::string& name, int64_t step) const {
    return to_doubles(Trial(dir).tensor(name).value(step).view());
  }

  EmulatedGpu& gpu = EmulatedGpu::get();
  std::deque<Array> kept;
  Hook hook{dir,
            {.save_config = {.save_interval = 1},
             .include_collections = {"all", "activation_gradients"},
             .max_buffer_bytes = 4 << 20}};
};

TEST_F(OnGpu, WholeStepsGoByWhileTheDeviceIsStalled) {
  const TensorView weight = tensor(floats({1, 2}));
  auto* elements = reinterpret_cast<float*>(kept.back().bytes.data());
  const int waits = gpu.waits;
  gpu.hold(true);
  for (int i = 0; i < 3; ++i) {
    hook.save_scalar("before", tensor(floats({static_cast<float>(i)})));
    const auto step = hook.step(Mode::train);
    hook.set_loss_scale(tensor(floats({4})));
    record("w", Role::weight, weight);
    record("loss", Role::loss, tensor(floats({0.5F})));
    record("g", Role::gradient, tensor(floats({-1, -1})));
    record("g", Role::gradient, tensor(array_of<uint16_t>(DType::float16, {0x4400, 0x4800})));
    hook.port().overflow(tensor(floats({i == 1 ? 1.0F : 0.0F})));
    gpu.enqueue([elements] { elements[0] += 10; });  // The update, in place.
  }
  EXPECT_THAT(Trial(dir).steps(), IsEmpty());
  gpu.hold(false);
  EXPECT_TRUE(hook.close());
  EXPECT_EQ(gpu.waits, waits);

  const Trial trial(dir);
  EXPECT_THAT(value("w", 2), ElementsAre(21, 2));
  EXPECT_THAT(trial.tensor("w").series(Statistic::sum).values, ElementsAre(3, 13, 23));
  EXPECT_THAT(value("g", 0), ElementsAre(1, 2));
  EXPECT_EQ(trial.tensor("g").reduction_value(0, Statistic::l1), 3);
  EXPECT_THAT(value("loss", 1), ElementsAre(0.5));
  EXPECT_THAT(value("scalar/before", 2), ElementsAre(2));
  EXPECT_THAT(value("optimizer/loss_scale", 0), ElementsAre(4));
  EXPECT_EQ(trial.step(1).update, Update::skipped);
  EXPECT_EQ(trial.step(2).update, Update::unseen);
}

TEST_F(OnGpu, FinishedStepsAreReadableWhileALaterOneIsStalled) {
  for (const bool stalled : {false, true}) {
    if (stalled) gpu.enqueue([&] { gpu.hold(true); })->wait();
    const auto step = hook.step();
    record("loss", Role::loss, tensor(floats({1})));
  }
  Trial trial(dir);
  for (int tries = 0; tries < 1000 && trial.steps().empty(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    trial.refresh();
  }
  EXPECT_THAT(trial.steps(), ElementsAre(0));
  gpu.hold(false);
}

TEST_F(OnGpu, AStepWithANanLossIsSavedWhenTheLossArrives) {
  const auto step = hook.step(Mode::train);
  report_loss(hook, tensor(floats({NAN})), tensor(floats({1})));
  Trial trial(dir);
  for (int tries = 0; tries < 1000 && !trial.has_tensor("loss"); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    trial.refresh();
  }
  EXPECT_EQ(trial.tensor("loss").reduction_value(0, Statistic::nan_count), 1);
}

TEST_F(OnGpu, ClosingGivesUpOnAStuckDeviceAndKeepsTheEarlierSteps) {
  hook.configure().device_timeout_seconds = 0.1;
  for (const bool stalled : {false, true}) {
    if (stalled) gpu.enqueue([&] { gpu.hold(true); })->wait();
    const auto step = hook.step();
    record("w", Role::weight, tensor(floats({1, 2})));
  }
  EXPECT_FALSE(hook.close());
  gpu.hold(false);
  gpu.enqueue([] {})->wait();
  EXPECT_THAT(Trial(dir).tensor("w").steps(), ElementsAre(0));
  EXPECT_THAT(Trial(dir).notes().at(0).text, HasSubstr("GPU did not finish"));
}

TEST_F(OnGpu, TheWaitForAStuckDeviceCanBeInterrupted) {
  hook.configure().device_timeout_seconds = 1e6;
  gpu.hold(true);
  {
    const auto step = hook.step();
    record("w", Role::weight, tensor(floats({1, 2})));
  }
  EXPECT_THAT([&] { hook.port().close(true, true, [] { throw Error("Ctrl-C"); }); },
              fails_with("Ctrl-C"));
  gpu.hold(false);
  gpu.enqueue([] {})->wait();
  EXPECT_FALSE(hook.close());
}

TEST_F(OnGpu, AScaleIsDividedOutOrGuessedInTheBackground) {
  for (const bool given : {true, false}) {
    const auto step = hook.step(Mode::train);
    hook.port().loss_scaled(given ? std::optional(tensor(floats({2048}))) : std::nullopt);
    report_loss(hook, tensor(floats({1})), tensor(floats({2048})));
    record("g", Role::activation_gradient, tensor(floats({2048, 3 * 2048})));
    record("one", Role::gradient, tensor(floats({5 * 2048})));
    record("narrow", Role::gradient, tensor(array_of<uint16_t>(DType::bfloat16, {0x4500, 0})));
  }
  hook.close();
  EXPECT_THAT(value("g", 0), ElementsAre(1, 3));
  EXPECT_THAT(value("one", 0), ElementsAre(5));
  EXPECT_THAT(value("narrow", 0), ElementsAre(1, 0));
  EXPECT_THAT(value("narrow", 1), ElementsAre(2048, 0));
  EXPECT_EQ(Trial(dir).tensor("narrow").value(1).dtype, DType::bfloat16);
  EXPECT_THAT(Trial(dir).tensor("optimizer/loss_scale").steps(), ElementsAre(0));
  EXPECT_THAT(value("optimizer/guessed_loss_scale", 1), ElementsAre(2048));
}

TEST_F(OnGpu, AListTakesOneLaunchForEachDevice) {
  {
    const auto step = hook.step();
    std::vector<Handover> list;
    list.reserve(10);
    for (int i = 0; i < 10; ++i)
      list.push_back({hook.port().declare({std::to_string(i), Role::weight}),
                      tensor(floats({static_cast<float>(i)}), i % 2)});
    const int before = gpu.launches;
    hook.port().record(list);
    EXPECT_EQ(gpu.launches, before + 2);
  }
  hook.close();
  for (int i = 0; i < 10; ++i) EXPECT_THAT(value(std::to_string(i), 0), ElementsAre(i));
}

TEST_F(OnGpu, PinnedMemoryStaysBounded) {
  std::mt19937_64 random(13);
  const TensorView big = tensor(random_bits(DType::int64, {1'300'001}, random));
  compute_stats(tensor(floats({1})));
  const size_t before = gpu.pinned_bytes;
  for (int i = 0; i < 2; ++i) {
    const auto step = hook.step();
    record("w", Role::weight, big);
    EXPECT_LE(gpu.pinned_bytes, before + (5 << 20));
  }
  hook.close();
  EXPECT_TRUE(Trial(dir).tensor("w").value(1).bytes == kept.front().bytes);
}

TEST_F(OnGpu, NothingIsLaunchedDuringAGraphCapture) {
  gpu.in_capture = true;
  const int before = gpu.launches;
  {
    const auto step = hook.step();
    record("w", Role::weight, tensor(floats({1, 2})));
    hook.save_scalar("x", tensor(floats({1})));
    hook.set_loss_scale(tensor(floats({2})));
  }
  hook.close();
  EXPECT_EQ(gpu.launches, before);
  EXPECT_THAT(Trial(dir).notes().at(0).text, HasSubstr("CUDA graph"));
}

TEST_F(OnGpu, ADeviceFailureIsAGapAndNoWrongNumber) {
  for (const bool fails : {true, false}) {
    gpu.fails = fails;
    const auto step = hook.step();
    record("w", Role::weight, tensor(floats({1, 2})));
  }
  EXPECT_FALSE(hook.close());
  EXPECT_THAT(Trial(dir).tensor("w").steps(), ElementsAre(1));
  EXPECT_THAT(Trial(dir).notes().at(0).text, HasSubstr("illegal memory access"));
}

}  // namespace
}  // namespace tensortap
