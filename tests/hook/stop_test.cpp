#include <tensortap/hook.hpp>
#include <tensortap/stop_request.hpp>

#include "support.hpp"

namespace tensortap {
namespace {

using Stop = InTemporaryDirectory;

TEST_F(Stop, ALoneWorkerHeedsARequestAtOnceAndItsResumptionDoesNot) {
  {
    Hook hook(dir);
    hook.save_scalar("x", 1);
    StopRequest{1000, 1, "a NaN"}.write(dir);
    EXPECT_TRUE(hook.should_stop());
  }
  EXPECT_FALSE(Hook(dir, {.resume = true}).should_stop());
}

TEST_F(Stop, WorkersStopAfterTheSameTrainingStepWhateverTheyEvaluate) {
  Hook first(dir, {.worker = "worker_0", .world_size = 2});
  Hook silent(dir, {.include_workers = IncludeWorkers::one, .worker = "worker_1", .world_size = 2});
  StopRequest{3, 1, "a NaN"}.write(dir);
  for (Hook* hook : {&first, &silent}) {
    int steps = 0;
    for (; !hook->should_stop() && steps < 10; ++steps) {
      if (hook == &first) const StepScope evaluation = hook->step(Mode::eval);
      const StepScope training = hook->step(Mode::train);
    }
    EXPECT_EQ(steps, 3);
  }
}

}  // namespace
}  // namespace tensortap
