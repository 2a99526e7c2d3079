// The side table of measurements, and how formats 1 and 2 kept them inside the record.
#pragma once

#include <tensortap/role.hpp>

#include "format/tables.hpp"

namespace tensortap {

/// Whether a measurement of a known kind has the right number of values. Unknown kinds pass.
bool is_well_formed(MeasurementKind kind, std::span<const double> values);

/// Sorts the rows from `first` on by their keys. Of rows with the same key, the last one stays.
void sort_measurements(std::vector<MeasurementRow>& rows, size_t first = 0);

/// The values of a record's measurement, or an empty list. The rows of `tables` must be sorted.
std::span<const double> find_measurement(const Tables& tables, const Record& record,
                                         MeasurementKind kind);

/// The same for a record of format 1 or 2, which has at most one measurement, in its `element`.
std::vector<double> measurement_in_element(const Record& record, Role role, MeasurementKind kind);

}  // namespace tensortap
