#pragma once

#include "detectors/selection.hpp"

namespace tensortap {

/// How often each class occurred, and what it was taken for.
struct ClassTally {
  /// At the first labels that were counted.
  std::optional<Finding> start;
  std::map<int64_t, int64_t> labels;
  /// By label and then prediction.
  std::map<int64_t, std::map<int64_t, int64_t>> predictions;

  /// The share of the predictions for `label` that were `as`, if there are enough to say.
  std::optional<double> share(int64_t label, int64_t as) const;
};

/// Reads the labels and predictions that were saved whole.
class ClassCounts {
 public:
  /// `own` with the two parameters that this reads.
  static std::vector<RuleSpec::Parameter> with_parameters(std::vector<RuleSpec::Parameter> own);

  explicit ClassCounts(const RuleParameters& parameters);

  void observe(const StepView& view);

  /// Of all training steps, or of all steps if none trained.
  const ClassTally& overall() const { return training_.start ? training_ : latest(); }
  /// What the model does by now: of the last evaluation pass, or else of the later training steps.
  const ClassTally& latest() const;

 private:
  /// The tally that the step's predictions go to.
  ClassTally& current(const Step& step);

  Selection labels_;
  Selection predictions_;
  ClassTally training_;
  ClassTally evaluation_;
  int64_t evaluated_after_ = -1;
  /// Two tallies take turns, restarting whenever the run has doubled in length.
  ClassTally older_;
  ClassTally newer_;
  size_t training_steps_ = 0;
};

}  // namespace tensortap
