#pragma once

#include <tensortap/rule.hpp>

namespace tensortap {

RuleSpec all_zero();
RuleSpec exploding_tensor();
RuleSpec loss_not_decreasing();
RuleSpec similar_across_runs();
RuleSpec unchanged_tensor();
RuleSpec vanishing_gradient();

}  // namespace tensortap
