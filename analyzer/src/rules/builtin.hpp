#pragma once

#include <tensortap/rule.hpp>

namespace tensortap {

RuleSpec all_zero();
RuleSpec check_input_images();
RuleSpec class_imbalance();
RuleSpec confusion();
RuleSpec dead_relu();
RuleSpec divergence();
RuleSpec exploding_tensor();
RuleSpec gradients_not_cleared();
RuleSpec learning_rate_zero();
RuleSpec loss_not_decreasing();
RuleSpec nlp_sequence_ratio();
RuleSpec overfit();
RuleSpec overtraining();
RuleSpec poor_weight_initialization();
RuleSpec replica_drift();
RuleSpec saturated_activation();
RuleSpec similar_across_runs();
RuleSpec softmax_before_loss();
RuleSpec spike();
RuleSpec stalled_training();
RuleSpec tensor_variance();
RuleSpec unchanged_tensor();
RuleSpec vanishing_gradient();
RuleSpec weight_update_ratio();
RuleSpec wrong_mode();

}  // namespace tensortap
