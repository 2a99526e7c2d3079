#pragma once

#include <tensortap/analysis.hpp>

namespace tensortap {

/// Puts the causes among `findings` in order of time, and marks and moves behind each one the
/// findings that it explains, directly or through others.
void order_by_cause(std::vector<Finding>& findings, const std::vector<RuleChoice>& rules);

}  // namespace tensortap
