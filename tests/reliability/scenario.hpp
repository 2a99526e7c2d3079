// What the reliability tests share.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tensortap/hook.hpp>
#include <tensortap/port.hpp>
#include <tensortap/verify.hpp>

#include "trial/simple_run.hpp"

namespace tensortap {

/// `quick`, or `soak` if the variable TENSORTAP_SOAK is set.
inline int rounds(int quick, int soak) {
  return std::getenv("TENSORTAP_SOAK") != nullptr ? soak : quick;
}

/// Starts a process that runs `work` and exits with 0, or with 1 if an expectation failed.
inline pid_t start_child(const std::function<void()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  work();
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

/// The child's exit code, or minus the signal that ended it.
inline int outcome_of(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

/// A zeroed T that children share.
template <typename T>
std::shared_ptr<T> shared_with_children() {
  void* memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {static_cast<T*>(memory), [](T* shared) { munmap(shared, sizeof(T)); }};
}

inline ptrdiff_t open_files() { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); }

inline std::vector<double> elements(const Trial& trial, int64_t step) {
  return to_doubles(trial.tensor("w").value(step).view());
}

/// Whether the trial says that it lacks something of this step.
inline bool in_gap(const Trial& trial, int64_t step) {
  return std::ranges::any_of(trial.notes(), [&](const Note& note) {
    return note.counters[Mode::global] <= step && step <= note.last_step;
  });
}

/// Checks that each step of "w" has the step's number in it, unless a gap covers it.
inline void expect_right_or_in_gap(const fs::path& dir, int64_t steps) {
  const Trial trial(dir);
  for (int64_t step = 0; step < steps; ++step) {
    try {
      ASSERT_EQ(elements(trial, step)[0], step);
      ASSERT_EQ(trial.tensor("w").reduction_value(step, Statistic::max), step);
    } catch (const Error& error) {
      ASSERT_TRUE(in_gap(trial, step)) << error.what();
    }
  }
  EXPECT_THAT(verify_trial(dir).damage, IsEmpty());
}

/// A training step that saves "w": `count` elements, of which the first and largest is `value`.
inline void train(Hook& hook, int64_t value, size_t count = 3) {
  static const std::vector<float> noise = [] {
    std::mt19937 random(1);
    std::vector<float> values(size_t{1} << 18);
    for (float& each : values) each = std::uniform_real_distribution<float>(-2, -1)(random);
    return values;
  }();
  std::vector<float> values(noise.begin(), noise.begin() + static_cast<ptrdiff_t>(count));
  values[0] = static_cast<float>(value);
  const auto step = hook.step(Mode::train);
  hook.save_tensor("w", floats(values).view());
}

}  // namespace tensortap
