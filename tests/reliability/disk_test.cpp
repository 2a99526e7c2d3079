#include <sched.h>
#include <sys/mount.h>

#include <atomic>

#include "disk_calls.hpp"
#include "scenario.hpp"

namespace tensortap {
namespace {

using Disk = TrialTest;

size_t bytes_in(const fs::path& dir) {
  size_t bytes = 0;
  for (const auto& [path, content] : files_in(dir)) bytes += content.size();
  return bytes;
}

ptrdiff_t whole_steps(const fs::path& dir) {
  return std::ranges::count(Trial(dir).tensor("w").samples(), true, &Sample::whole);
}

/// Trains, waiting for the disk after each step.
void train_slowly(Hook& hook, int first, int end, size_t count = 3) {
  for (int step = first; step < end; ++step) {
    train(hook, step, count);
    hook.flush();
  }
}

TEST_F(Disk, AFailureOfAnyCallsCostsOnlyWhatTheGapSays) {
  const ptrdiff_t files = open_files();
  int calls = 1;
  for (int first = 0; first < calls; ++first) {
    for (const int length : {1, 2, 9}) {
      SCOPED_TRACE(std::to_string(first) + " + " + std::to_string(length));
      remove_all(dir);
      calls = -1;
      const DiskCalls fail([&](auto&&) {
        if (calls >= 0) ++calls;
        return calls > first && calls <= first + length ? EIO : 0;
      });
      SimpleRun run(dir, {.segment_records = 3});
      calls = 0;
      testing::internal::CaptureStderr();
      for (int step = 0; step < 7; ++step) {
        run.step(static_cast<float>(step));
        if (step % 2 == 1) run.writer.flush();
      }
      const std::string failure = run.writer.close(run.counters);
      const std::string warnings = testing::internal::GetCapturedStderr();
      ASSERT_EQ(std::ranges::count(warnings, '\n'), failure.empty() ? 0 : 1);
      const Trial trial(dir);
      const bool finished = trial.state() == TrialState::finished;
      ASSERT_TRUE(!failure.empty() || (finished && trial.notes().empty()));
      ASSERT_THAT(failure, testing::AnyOf("", AllOf(HasSubstr(dir), HasSubstr("Input/output"))));
      ASSERT_NO_FATAL_FAILURE(expect_right_or_in_gap(dir, finished ? 7 : 6));
    }
  }
  EXPECT_GT(calls, 50);
  EXPECT_EQ(open_files(), files);
}

TEST_F(Disk, AFailedRestatementLeavesTheStepAsItWasSavedAndFactsWait) {
  int error = 0;
  const DiskCalls fail([&](auto&&) { return error; });
  SimpleRun run(dir);
  const auto save = [&](uint8_t complete, int64_t size) {
    run.writer.append({{.complete = complete}, {{.rank = 1, .stats = {size}}}, {size}});
    run.writer.flush();
  };
  save(0, 3);
  error = EIO;
  run.writer.state({.kind = "waits"});
  save(1, 4);
  error = 0;
  EXPECT_THAT(run.writer.close({{1}}), HasSubstr("Input/output"));
  const Trial trial(dir);
  EXPECT_EQ(trial.step(0).complete, 0);
  EXPECT_THAT(trial.tensor("w").shape(0), ElementsAre(3));
  EXPECT_TRUE(in_gap(trial, 0));
  EXPECT_EQ(trial.facts().size(), 1);
}

TEST_F(Disk, AFullOneWarnsOnceAndTheHookCarriesOnWhenThereIsRoom) {
  std::atomic<int> error = 0;
  const DiskCalls fail(
      [&](const DiskCall& call) { return call.kind == DiskCall::Kind::write ? error.load() : 0; });
  Hook hook(dir);
  train_slowly(hook, 0, 3);
  testing::internal::CaptureStderr();
  error = ENOSPC;
  train_slowly(hook, 3, 30);
  error = 0;
  train_slowly(hook, 30, 33);
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
  EXPECT_THAT(warnings, AllOf(HasSubstr("No space left"), HasSubstr(dir)));
  EXPECT_FALSE(hook.close());
  EXPECT_THAT(Trial(dir).steps(), ElementsAre(0, 1, 2, 30, 31, 32));
  EXPECT_EQ(whole_steps(dir), 6);
  expect_right_or_in_gap(dir, 33);
}

TEST_F(Disk, OneThatStaysFullStillRecordsItsGapAndIsReadWithoutWriting) {
  constexpr int no_mounts = 77;
  const int outcome = outcome_of(start_child([&] {
    const std::string user = "0 " + std::to_string(getuid()) + " 1";
    const std::string group = "0 " + std::to_string(getgid()) + " 1";
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) _exit(no_mounts);
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << user;
    std::ofstream("/proc/self/gid_map") << group;
    if (mount("test", root.c_str(), "tmpfs", 0, "size=1m") != 0) _exit(no_mounts);
    Hook hook(dir);
    train_slowly(hook, 0, 3);
    std::ofstream(root / "checkpoint") << std::string(1 << 20, 'x');
    train_slowly(hook, 3, 100);
    EXPECT_FALSE(hook.close());
    ASSERT_EQ(mount(nullptr, root.c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), 0);
    EXPECT_EQ(Trial(dir).state(), TrialState::finished);
    EXPECT_EQ(whole_steps(dir), 3);
    expect_right_or_in_gap(dir, 100);
  }));
  if (outcome == no_mounts) GTEST_SKIP() << "this user may not mount a small file system";
  EXPECT_EQ(outcome, 0);
}

TEST_F(Disk, ALimitOnFileSizeNeitherEndsTheProcessNorTheTrial) {
  EXPECT_EQ(outcome_of(start_child([&] {
              close(STDERR_FILENO);  // It may be a file that is past the limit.
              Hook hook(dir);
              const rlimit small{10000, 10000};
              setrlimit(RLIMIT_FSIZE, &small);
              train_slowly(hook, 0, 2, 10000);
              train_slowly(hook, 2, 100);
              std::exit(hook.close() ? 0 : 5);
            })),
            5);
  EXPECT_EQ(Trial(dir).state(), TrialState::finished);
  EXPECT_GT(whole_steps(dir), 90);
  expect_right_or_in_gap(dir, 100);
}

TEST_F(Disk, ADeletedDirectoryIsAGapAndIsMadeAgain) {
  Hook hook(dir);
  train_slowly(hook, 0, 3);
  remove_all(dir);
  train_slowly(hook, 3, 10);
  EXPECT_FALSE(hook.close());
  const Trial trial(dir);
  ASSERT_EQ(trial.notes().size(), 1);
  EXPECT_THAT(trial.notes()[0].text, HasSubstr("deleted"));
  EXPECT_EQ(elements(trial, 9)[0], 9);
  expect_right_or_in_gap(dir, 10);
}

TEST_F(Disk, ADeletionIsNoticedWithStatisticsAloneAndClosingDoesNotUndoIt) {
  Hook hook(dir);
  hook.save_scalar("x", 1);
  train_slowly(hook, 0, 1, 1);
  remove_all(dir);
  EXPECT_FALSE(hook.close());
  EXPECT_FALSE(exists(dir));
}

TEST_F(Disk, ARunWhoseDirectoryWasDeletedLeavesTheNextRunThereAlone) {
  Hook old(dir);
  train_slowly(old, 100, 101);
  remove_all(dir);
  write_finished(3);
  const auto before = files_in(dir);
  train_slowly(old, 101, 110);
  EXPECT_FALSE(old.close());
  EXPECT_EQ(files_in(dir), before);
}

TEST_F(Disk, WholeTensorsStopShortOfTheRoomForCheckpointsAndStatisticsGoOn) {
  Hook hook = [&] {
    claimed_disk_size = {1'000'000'000, 500'000'000};
    return Hook(dir);
  }();
  for (int step = 0; step < 300; ++step) {
    hook.flush();
    claimed_disk_size = {1'000'000'000, step >= 5 && step < 295 ? 100'000'000U : 101'000'000U};
    train(hook, step);
    hook.flush();
  }
  EXPECT_FALSE(hook.close());
  claimed_disk_size.reset();
  const Trial trial(dir);
  EXPECT_EQ(trial.tensor("w").series(Statistic::max).values, up_to(300));
  EXPECT_EQ(whole_steps(dir), 10);
  ASSERT_EQ(trial.notes().size(), 1);
  EXPECT_THAT(trial.notes()[0].text, HasSubstr("100 MB for checkpoints"));
  EXPECT_EQ(trial.notes()[0].counters[Mode::global], 5);
  EXPECT_EQ(trial.notes()[0].last_step, 294);
}

TEST_F(Disk, OneThatIsNearlyFullAtTheStartStillTakesASmallTrial) {
  claimed_disk_size = {1'000'000'000, 10'000'000};
  write_finished(3);
  claimed_disk_size.reset();
  EXPECT_EQ(whole_steps(dir), 3);
}

TEST_F(Disk, TheCapHoldsAcrossResumptionsAndKeepsTheStatistics) {
  constexpr size_t cap = 5 << 20;
  for (const int first : {0, 20}) {
    Hook hook(dir, {.resume = true, .max_trial_bytes = cap});
    for (int step = first; step < first + 20; ++step) train(hook, step, 1 << 18);
    EXPECT_FALSE(hook.close());
  }
  EXPECT_THAT(bytes_in(dir), AllOf(testing::Le(cap), testing::Ge(cap - (1 << 20))));
  EXPECT_EQ(Trial(dir).tensor("w").series(Statistic::max).values, up_to(40));
  EXPECT_THAT(Trial(dir).notes().at(0).text, HasSubstr("max_trial_bytes"));
  expect_right_or_in_gap(dir, 40);
}

TEST_F(Disk, ATensorWhoseLastChunksNeverComeHoldsUpNothing) {
  SimpleRun run(dir);
  run.step(0);
  const Shape shape{1 << 20};
  run.writer.write_chunk({1, 0, 1, DType::float32, ChunkGrid(shape, 4)}, 0,
                         {std::vector<std::byte>(9)});
  EXPECT_FALSE(run.writer.flush());
  EXPECT_EQ(run.writer.close(run.counters), "");
  EXPECT_THAT(elements(Trial(dir), 0), ElementsAre(0, 0, 0));
}

}  // namespace
}  // namespace tensortap
