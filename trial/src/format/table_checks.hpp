// Checksums catch accidents. These catch tables that are intact and make no sense, as a stranger's
// may be. Each throws Error.
#pragma once

#include <span>

#include "format/tables.hpp"

namespace tensortap {

void check_counters(const StepCounters& counters);

/// Also that they are in order.
void check_steps(std::span<const Step> steps);

/// That it points to one of so many `tensors` and into the steps and shapes of `tables`, and that
/// its shape and counts agree.
void check_record(const Record& record, size_t tensors, const Tables& tables);

}  // namespace tensortap
