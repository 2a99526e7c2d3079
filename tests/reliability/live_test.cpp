#include "scenario.hpp"

namespace tensortap {
namespace {

using Live = TrialTest;

TEST_F(Live, AStepReaderBesideAnotherProcessSeesEachStepOnceThroughSealsAndResumptions) {
  const int steps = rounds(300, 3000);
  write_finished(1);
  Trial trial(dir);
  const pid_t child = start_child([&] {
    for (int step = 1; step < steps;) {
      SimpleRun run(dir, {.resume = true, .segment_records = 5});
      for (const int end = std::min(step + 37, steps); step < end; ++step) {
        run.step(static_cast<float>(step));
        if (step % 2 == 0) run.writer.flush();
      }
      run.writer.close(run.counters);
    }
  });
  StepReader reader(trial);
  for (int seen = 0; seen < steps && !HasFailure();) {
    trial.refresh();
    EXPECT_NE(trial.state(), TrialState::interrupted);
    for (; reader.next(); ++seen) {
      EXPECT_EQ(reader.step().global_step(), seen);
      EXPECT_EQ(reader.records()[0].stats.max, seen);
      EXPECT_EQ(elements(trial, seen)[0], seen);
    }
  }
  EXPECT_EQ(outcome_of(child), 0);
}

TEST_F(Live, AWriterInAnotherProcessIsRefused) {
  const SimpleRun first(dir);
  const auto second = [&] {
    EXPECT_THAT([&] { Writer(dir, {.resume = true}); }, fails_with("being written"));
  };
  EXPECT_EQ(outcome_of(start_child(second)), 0);
}

TEST_F(Live, AReaderFollowsAResumptionThatIsTakenBack) {
  write_finished(2);
  Trial trial(dir);
  {
    Writer unused(dir, {.resume = true});
    trial.refresh();
    unused.discard();
  }
  trial.refresh();
  EXPECT_EQ(trial.state(), TrialState::finished);
  SimpleRun run(dir, {.resume = true});
  run.steps(2, 4);
  run.writer.flush();
  trial.refresh();
  EXPECT_EQ(means(trial), up_to(4));
}

TEST_F(Live, ACopyOfARunningTrialIsAnInterruptedOne) {
  SimpleRun run(dir, {.segment_records = 2});
  run.steps(0, 5);
  run.writer.flush();
  copy(dir, root / "copy", fs::copy_options::recursive);
  EXPECT_EQ(Trial(root / "copy").state(), TrialState::interrupted);
  EXPECT_EQ(means(Trial(root / "copy")), up_to(5));
}

TEST_F(Live, AReaderNeverMixesItsTrialWithTheNextInThatDirectory) {
  write_finished(2);
  Trial trial(dir);
  remove_all(dir);
  SimpleRun run(dir);
  run.steps(50, 52);
  run.writer.close(run.counters);
  EXPECT_THAT([&] { elements(trial, 0); }, fails_with("replaced", "open it again"));
  EXPECT_THAT([&] { trial.refresh(); }, fails_with("replaced", "open it again"));
}

}  // namespace
}  // namespace tensortap
