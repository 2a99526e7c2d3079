// How a C++ program ends, and what its trial keeps. Each program runs in a forked child.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include <tensortap/trial.hpp>

#include "adapter.hpp"
#include "support.hpp"

namespace tensortap {
namespace {

class Ending : public InTemporaryDirectory {
 protected:
  /// Takes five steps, and calls `end` in a sixth with this loss. Returns the child's status.
  int run(float last_loss, void (*end)()) const {
    const pid_t child = fork();
    if (child == 0) train(last_loss, end);
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_THAT(Trial(dir).steps(), ElementsAre(0, 1, 2, 3, 4));
    EXPECT_EQ(Trial(dir).tensor("loss").steps(Mode::global, true).size(), 6);
    return status;
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): an exception is one of the endings.
  [[noreturn]] void train(float last_loss, void (*end)()) const noexcept {
    Hook hook(dir);
    for (int i = 0;; ++i) {
      const auto step = hook.step(Mode::train);
      report_loss(hook, floats({i < 5 ? 1 : last_loss}).view(), floats({1}).view());
      if (i == 5) end();
    }
  }
};

TEST_F(Ending, AnAssertOnANanLossCannotLoseIt) {
  EXPECT_EQ(WTERMSIG(run(NAN, [] { raise(SIGKILL); })), SIGKILL);
  EXPECT_EQ(Trial(dir).tensor("loss").reduction_value(5, Statistic::nan_count), 1);
}

TEST_F(Ending, AnUncaughtExceptionIsStatedAndStillAborts) {
  EXPECT_EQ(WTERMSIG(run(1, [] { throw std::range_error("too far"); })), SIGABRT);
  const Fact fact = Trial(dir).facts().at(0);
  EXPECT_EQ(fact.text("type"), "std::range_error");
  EXPECT_EQ(fact.text("message"), "too far");
  EXPECT_EQ(fact.counters[Mode::train], 5);
}

TEST_F(Ending, SigtermLosesNothingAndStillEndsTheProgram) {
  EXPECT_EQ(WTERMSIG(run(1, [] { kill(getpid(), SIGTERM); })), SIGTERM);
  EXPECT_EQ(Trial(dir).facts().at(0).text("by"), "sigterm");
}

TEST_F(Ending, ExitLosesNothingAndKeepsItsStatus) {
  EXPECT_EQ(WEXITSTATUS(run(1, [] { std::exit(3); })), 3);
  EXPECT_EQ(Trial(dir).facts().at(0).text("by"), "exit");
}

}  // namespace
}  // namespace tensortap
