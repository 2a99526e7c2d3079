#pragma once

#include "selection.hpp"

namespace tensortap {

/// A run of evaluation steps, with the training since the one before.
struct Pass {
  /// At its first loss.
  Finding start;
  double loss;
  /// NaN if no training loss was saved.
  double training_loss;
};

/// Cuts one loss's course into evaluation passes. Single batches are too noisy to judge.
class Passes {
 public:
  explicit Passes(const RuleParameters& parameters) : selection_(parameters, Roles{Role::loss}) {}

  void observe(const StepView& view);
  /// The last may still be going on.
  const std::vector<Pass>& all() const { return passes_; }
  std::optional<double> first_training_loss() const { return first_training_loss_; }
  std::string needs(size_t passes) const {
    return selection_.needs(std::to_string(passes) + " evaluation passes with a loss");
  }

 private:
  struct Mean {
    double add(double value) { return mean += (value - mean) / ++count; }
    double mean = 0;
    double count = 0;
  };

  Selection selection_;
  /// The first losses that training and evaluation show are the ones that are followed.
  std::optional<uint32_t> trained_tensor_;
  std::optional<uint32_t> evaluated_tensor_;
  std::optional<double> first_training_loss_;
  /// How many steps had trained when the last pass began.
  int64_t trained_ = -1;
  Mean training_;
  Mean evaluation_;
  std::vector<Pass> passes_;
};

}  // namespace tensortap
