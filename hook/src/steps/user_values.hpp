#pragma once

#include "steps/step_machine.hpp"

namespace tensortap {

/// A scalar or tensor that the user hands over.
struct UserValue {
  TensorInfo info;
  double timestamp = 0;
  /// Set for a scalar.
  std::optional<Number> number{};
};

/// Puts the user's values into the right step; see Hook::save_scalar.
class UserValues {
 public:
  /// Records the value now, or keeps a copy for the next step. `recorder` is null before the first.
  void save(UserValue value, const TensorView& tensor, const StepMachine& steps,
            Recorder* recorder);
  bool waiting() const { return !waiting_.empty(); }
  /// Records the values that wait for a step.
  void record_waiting(Recorder& recorder, Output& output);

 private:
  std::vector<std::pair<UserValue, Array>> waiting_;
  /// The names that were first used before any step.
  std::set<std::string> leading_names_;
};

}  // namespace tensortap
