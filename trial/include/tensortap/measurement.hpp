// What is known of a record besides its statistics. A new kind needs no new format version.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace tensortap {

/// Trials store these numbers, so new kinds go at the end. Readers pass over unknown ones.
enum class MeasurementKind : uint32_t {
  /// Of a parameter: the root mean square of its change in one step, from a sample of elements.
  update_size,
  /// Of an activation's input or output: for each of `activity_levels`, the share of its units
  /// that were active for less than that share of the time.
  inactive_units,
  /// Of a tensor imported from smdebug as single statistics: pairs of a Statistic's number and its
  /// value.
  imported_statistics,
};

/// The shares of time that an `inactive_units` measurement has a value for.
inline constexpr std::array activity_levels{0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5};

/// A list of numbers that belongs to one record.
struct Measurement {
  MeasurementKind kind;
  std::vector<double> values;
};

}  // namespace tensortap
