#include <csignal>
#include <set>
#include <thread>

#include "disk_calls.hpp"
#include "scenario.hpp"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;
using Crash = TrialTest;
using std::chrono::milliseconds;

/// Eight steps with seals among them, of which the last three are done again after a resumption.
/// `flushed` counts the steps that must survive.
void seal_and_resume(const fs::path& dir, int& flushed) {
  const auto run_steps = [&](SimpleRun& run, int first) {
    for (int step = first; step < 8; ++step) {
      run.step(static_cast<float>(step));
      run.writer.flush();
      flushed = step + 1;
    }
  };
  {
    SimpleRun run(dir, {.segment_records = 3});
    run_steps(run, 0);
  }
  SimpleRun run(dir, {.resume = true, .segment_records = 2});
  flushed = 5;
  run.counters = run.writer.rewind(5);
  run_steps(run, 5);
  run.writer.close(run.counters);
}

TEST_F(Crash, AKillInAnyDiskCallLeavesATrialThatOpensAndResumes) {
  const auto flushed = shared_with_children<int>();
  int fatal_call = 0;
  for (int outcome = -SIGKILL; outcome != 0; ++fatal_call, remove_all(dir), *flushed = 0) {
    SCOPED_TRACE(fatal_call);
    outcome = outcome_of(start_child([&] {
      int calls = 0;
      const DiskCalls kill([&](auto&&) { return calls++ == fatal_call ? raise(SIGKILL) : 0; });
      seal_and_resume(dir, *flushed);
    }));
    ASSERT_THAT(outcome, testing::AnyOf(0, -SIGKILL));
    int saved = 0;
    if (exists(attempt)) {
      const Trial trial(dir);
      saved = static_cast<int>(trial.steps().size());
      ASSERT_GE(saved, *flushed);
      ASSERT_TRUE(trial.state() == TrialState::interrupted ||
                  (trial.state() == TrialState::finished && saved == 8));
      expect_right_or_in_gap(dir, saved);
    }
    const DiskCalls no_syncs([](auto&&) { return 0; });
    SimpleRun run(dir, {.resume = exists(attempt)});
    run.steps(saved, 10);
    ASSERT_EQ(run.writer.close(run.counters), "");
    ASSERT_EQ(means(Trial(dir)), up_to(10));
    ASSERT_THAT(Trial(dir).notes(), IsEmpty());
    expect_right_or_in_gap(dir, 10);
  }
  EXPECT_GT(fatal_call, 100);
}

/// A run that is killed again and again, and each time resumes from a little before its end.
class Kills : public TrialTest {
 protected:
  static constexpr int64_t per_round = 10000;

  /// Makes records quickly enough for a seal within two seconds.
  [[noreturn]] void run_until_killed(int round, int64_t first) {
    // The promise is for a disk that keeps up, whatever else this machine is writing.
    const DiskCalls steady(
        [](const DiskCall& call) { return call.kind == DiskCall::Kind::sync ? usleep(5000) : 0; });
    Hook hook(dir, {.resume = true});
    hook.set_step(first);
    const Array small = floats({1, 2});
    std::vector<Handover> others;
    for (int64_t step = first;; ++step) {
      const Clock::time_point next = Clock::now() + milliseconds(10);
      {
        const auto scope = hook.step(Mode::train);
        while (others.size() < 2000)
          others.push_back(
              {hook.port().declare({std::to_string(others.size()), Role::weight}), small.view()});
        hook.port().record(others);
        hook.save_tensor(
            "w", floats(std::vector(2000, static_cast<float>(round * per_round + step))).view());
      }
      ended->at(step) = Clock::now();
      std::this_thread::sleep_until(next);
    }
  }

  /// Checks every step that is there, and brings `values` up to date.
  void check(int round, int64_t first, Clock::time_point killed) {
    const Trial trial(dir);
    ASSERT_EQ(trial.state(), TrialState::interrupted);
    ASSERT_THAT(trial.notes(), IsEmpty());
    const std::vector<double> found = trial.has_tensor("w") ? means(trial) : std::vector<double>();
    if (found != values) values.resize(first);  // Unless it died before it could hide any.
    while (values.size() < found.size()) values.push_back(round * per_round + std::ssize(values));
    ASSERT_EQ(found, values);
    for (int64_t step = 0; step < std::ssize(values); ++step)
      ASSERT_EQ(elements(trial, step), std::vector(2000, values[step]));
    for (int64_t step = first; step < per_round && ended->at(step) != Clock::time_point(); ++step) {
      if (killed - ended->at(step) <= std::chrono::seconds(1)) break;
      ASSERT_TRUE(step < std::ssize(values) && values[step] == round * per_round + step)
          << "step " << step << " ended " << (killed - ended->at(step)) / milliseconds(1)
          << " ms before";
    }
    ASSERT_THAT(verify_trial(dir).damage, IsEmpty());
  }

  std::shared_ptr<std::array<Clock::time_point, per_round>> ended =
      shared_with_children<std::array<Clock::time_point, per_round>>();
  std::vector<double> values;
};

TEST_F(Kills, AtRandomMomentsLoseAtMostASecondAndNoValueIsWrong) {
  std::mt19937 random(6);
  for (int round = 0; round < rounds(6, 834); ++round) {
    SCOPED_TRACE(round);
    if (round % 4 == 0) {
      remove_all(dir);
      values.clear();
    }
    const int64_t first =
        std::max<int64_t>(std::ssize(values) - static_cast<int>(random() % 20), 0);
    ended->fill({});
    const pid_t child = start_child([&] { run_until_killed(round, first); });
    while (!exists(attempt)) std::this_thread::sleep_for(milliseconds(1));
    // Every third dies young, while it is starting or resuming.
    std::this_thread::sleep_for(milliseconds(random() % (round % 3 == 2 ? 40 : 2000)));
    const int signal = std::array{SIGKILL, SIGSEGV, SIGKILL, SIGTERM, SIGKILL}[round % 5];
    const Clock::time_point killed = Clock::now();
    kill(child, signal);
    ASSERT_EQ(outcome_of(child), -signal);
    ASSERT_NO_FATAL_FAILURE(check(round, first, killed));
  }
}

class Ending : public TrialTest {
 protected:
  /// Ends a program whose hook is on the stack, and has steps waiting for a slow disk.
  int outcome(void (*end)()) {
    const int code = outcome_of(start_child([&] {
      std::signal(SIGINT, SIG_DFL);
      Hook hook(dir);
      const DiskCalls slow([](auto&&) { return usleep(2000); });
      for (int step = 0; step < 20; ++step) train(hook, step, 1 << 18);
      end();
    }));
    EXPECT_EQ(means(Trial(dir)).size(), 20);
    EXPECT_THAT(Trial(dir).notes(), IsEmpty());
    expect_right_or_in_gap(dir, 20);
    return code;
  }
};

TEST_F(Ending, ByExitLosesNothing) {
  EXPECT_EQ(outcome([] { std::exit(3); }), 3);
}

TEST_F(Ending, ByAnUncaughtExceptionLosesNothing) {
  EXPECT_EQ(outcome([] { std::thread([] { throw Error("nobody catches this"); }).join(); }),
            -SIGABRT);
}

TEST_F(Ending, ByCtrlCLosesNothing) {
  const auto ctrl_c = [] {
    raise(SIGINT);
    std::this_thread::sleep_for(std::chrono::minutes(1));
  };
  EXPECT_EQ(outcome(ctrl_c), -SIGINT);
}

TEST_F(Ending, CtrlCIsLeftToAProgramThatHandlesItAndEndsAForkedChildAtOnce) {
  EXPECT_EQ(outcome_of(start_child([&] {
              std::signal(SIGINT, [](int) { _exit(4); });
              const Hook hook(dir);
              raise(SIGINT);
            })),
            4);
  const auto previous = std::signal(SIGINT, SIG_DFL);
  const Hook hook(root / "other");
  EXPECT_EQ(outcome_of(start_child([] { raise(SIGINT); })), -SIGINT);
  std::signal(SIGINT, previous);
}

using PowerCut = TrialTest;

/// Follows what a power cut could lose, and fails when something comes to depend on that.
struct Unsynced {
  void observe(const DiskCall& call) {
    const std::string name = call.path.filename();
    const bool journal = name.ends_with(".log");
    if (call.kind == DiskCall::Kind::sync) {
      paths.erase(call.path);
    } else if (call.kind == DiskCall::Kind::rename) {
      EXPECT_THAT(paths, Not(Contains(call.path)));
      // The next journal or attempt makes the present journal's end no longer the tail.
      if (!name.starts_with("values_") && !name.starts_with("stats_")) {
        EXPECT_THAT(paths, IsEmpty()) << name;
      }
      paths.insert(call.path.parent_path());
      ++renames;
    } else if (journal) {
      paths.erase(call.path);
      EXPECT_THAT(paths, IsEmpty()) << name;
      if (call.kind != DiskCall::Kind::remove) paths.insert(call.path);
    } else if (call.kind != DiskCall::Kind::remove && !name.starts_with('#')) {
      paths.insert(call.path);
    }
  }

  std::set<fs::path> paths;
  int renames = 0;
};

TEST_F(PowerCut, NothingIsWrittenThatDependsOnWhatIsUnsynced) {
  const fs::path real = canonical(root);
  Unsynced unsynced{{real, real / "runs", real / "runs" / "trial"}};
  const DiskCalls watch([&](const DiskCall& call) {
    unsynced.observe(call);
    return 0;
  });
  int flushed = 0;
  seal_and_resume(real / "runs" / "trial", flushed);
  EXPECT_GT(unsynced.renames, 15);
  EXPECT_THAT(unsynced.paths, IsEmpty());
}

TEST_F(PowerCut, AJournalThatEndsInZerosHasLostOnlyItsTail) {
  const fs::path journal = attempt / "journal_000000.log";
  std::vector<size_t> ends;
  {
    SimpleRun run(dir);
    for (int step = 0; step < 3; ++step) {
      run.step(static_cast<float>(step));
      run.writer.flush();
      ends.push_back(file_size(journal));
    }
  }
  for (const size_t written : {ends[1] + 100, ends[1] + 10, ends[1], ends[0] + 60}) {
    resize_file(journal, written);
    resize_file(journal, ends[2] + 4096);
    EXPECT_EQ(means(Trial(dir)), up_to(written >= ends[1] ? 2 : 1));
    EXPECT_THAT(verify_trial(dir).damage, IsEmpty());
  }
}

}  // namespace
}  // namespace tensortap
