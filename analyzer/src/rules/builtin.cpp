#include "builtin.hpp"

#include <tensortap/analysis.hpp>

namespace tensortap {

const std::vector<RuleSpec>& builtin_rules() {
  // Of findings that begin at the same tensor and step, the earlier rule's comes first.
  static const std::vector<RuleSpec> rules{
      exploding_tensor(),
      divergence(),
      spike(),
      gradients_not_cleared(),
      softmax_before_loss(),
      wrong_mode(),
      learning_rate_zero(),
      replica_drift(),
      dead_relu(),
      saturated_activation(),
      vanishing_gradient(),
      poor_weight_initialization(),
      all_zero(),
      unchanged_tensor(),
      weight_update_ratio(),
      tensor_variance(),
      loss_not_decreasing(),
      overfit(),
      overtraining(),
      class_imbalance(),
      confusion(),
      check_input_images(),
      nlp_sequence_ratio(),
      similar_across_runs(),
      stalled_training(),
  };
  return rules;
}

}  // namespace tensortap
