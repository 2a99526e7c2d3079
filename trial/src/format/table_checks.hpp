// A stranger's tables may have the right checksums and still make no sense. Each of these checks
// throws Error for such a table.
#pragma once

#include <span>

#include "format/tables.hpp"

namespace tensortap {

void check_counters(const StepCounters& counters);

/// Checks each step, and that they are in order.
void check_steps(std::span<const Step> steps);

/// Checks that the record points to one of so many `tensors` and into the steps and shapes of
/// `tables`, and that its shape and counts agree.
void check_record(const Record& record, size_t tensors, const Tables& tables);

/// Checks that the row points to one of so many `steps`, and to values that suit its kind.
void check_measurement(const MeasurementRow& row, size_t steps, std::span<const double> payloads);

}  // namespace tensortap
