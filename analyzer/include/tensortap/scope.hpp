#pragma once

#include <functional>

#include <tensortap/trial.hpp>

namespace tensortap {

/// The part of a trial that a job looks at: by default, all of it.
struct Scope {
  Mode mode = Mode::global;
  /// Counted within `mode`.
  StepRange steps{};
  /// Empty means every worker.
  std::string worker{};
  /// Only the tensors of these collections.
  std::vector<std::string> collections{};
  /// Only the tensors in whose names one of these is found.
  std::vector<Pattern> regex{};
  /// Is told the share of the job that is done, from 0 to 1.
  std::function<void(double)> progress = [](double /*done*/) {};

  bool has(const Step& step) const {
    return step.in(mode) && step.counters[mode] >= steps.begin && !ends_before(step);
  }
  /// Whether `step`, and so every later one, lies beyond `steps`.
  bool ends_before(const Step& step) const { return step.counters[mode] >= steps.end; }

  /// Its workers in `trial`. Throws InvalidWorker.
  std::vector<std::string> workers(const Trial& trial) const;
  /// For each of `trial.tensors()`, whether it is in scope. Throws for an unknown collection.
  std::vector<bool> tensors(const Trial& trial) const;
  /// Describes a missing worker, or the first recorded gap that may lie in the scope, or returns
  /// "".
  std::string missing_data(const Trial& trial) const;
};

/// Reads `A:B` as in a Python slice, where either end may be left out, or the one step `A`.
/// Throws ConfigError.
StepRange parse_step_range(std::string_view text);

/// "TRAIN step 3 on worker_0", or the step alone if `worker` is empty.
std::string describe_place(const Step& step, std::string_view worker);

}  // namespace tensortap
