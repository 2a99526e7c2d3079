#pragma once

#include <tensortap/trial.hpp>

namespace tensortap {

/// "runs/a: finished; 300 TRAIN, 16 EVAL steps; 24 tensors".
std::string summary_of(const Trial& trial);

/// How many steps were saved in each mode that has any.
std::map<Mode, size_t> steps_by_mode(const Trial& trial);

}  // namespace tensortap
