#pragma once

#include <vector>

#include <tensortap/finding.hpp>

namespace tensortap {

/// Puts errors before warnings and those before notes, and causes in order of time. Each cause is
/// followed by the findings that it explains, directly or through others, marked as consequences.
/// A cause that led to an error becomes one, and its message says so.
void order_by_cause(std::vector<Finding>& findings);

}  // namespace tensortap
