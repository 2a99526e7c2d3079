// Puts into words where a step's first NaN or infinity came from.
#pragma once

#include <tensortap/step_view.hpp>

namespace tensortap {

inline constexpr Roles activation_roles{Role::input, Role::output, Role::layer_input,
                                        Role::layer_output};

/// "2 NaNs and 1 infinity in 640 elements".
std::string damage_of(const Stats& stats);

/// A finding at `record`, with what came just before it.
Finding describe_non_finite(const StepView& view, const Record& record);

/// The same for a gradient, but at the layer whose backward pass made it, if that can be told.
Finding describe_backward_fault(const StepView& view, const Record& gradient);

}  // namespace tensortap
