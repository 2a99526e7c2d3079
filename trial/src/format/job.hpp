// What an attempt says of its job: the ranks that were started together.
#pragma once

#include <algorithm>
#include <limits>

#include <tensortap/record.hpp>

namespace tensortap {

struct Job {
  /// A trial's first job is 0, and each restart takes the next number.
  int64_t number = 0;
  /// 0 if the worker may be alone, or if its trial is of format 1 or 2.
  int64_t world_size = 0;
  /// How many ranks write, counted from worker_0.
  int64_t writers = 1;
  /// When the attempt began, in seconds since the Unix epoch.
  double started = 0;
};

/// Which steps of earlier attempts a resumed one rolls back: those that pass any of three limits.
struct Rewind {
  static constexpr int64_t no_limit = std::numeric_limits<int64_t>::max();

  /// How many steps stay in all.
  int64_t global_steps = no_limit;
  /// How many TRAIN steps stay. Ranks agree on these even if one of them evaluates alone.
  int64_t train_steps = no_limit;
  /// The same for a loop that never names a mode; see StepCounters::trained.
  int64_t trained_steps = no_limit;

  /// Whether it hides a step, a note or a fact with these numbers.
  bool hides(const StepCounters& counters, Mode mode) const {
    const StepCounters after = counters.after(mode);
    return after[Mode::global] > global_steps || after[Mode::train] > train_steps ||
           after.trained() > trained_steps;
  }
  bool hides(const Step& step) const { return hides(step.counters, step.mode); }

  /// Makes it also hide all that `other` hides.
  void add(const Rewind& other) {
    global_steps = std::min(global_steps, other.global_steps);
    train_steps = std::min(train_steps, other.train_steps);
    trained_steps = std::min(trained_steps, other.trained_steps);
  }
};

}  // namespace tensortap
