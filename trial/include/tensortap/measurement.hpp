// What is known of a record besides its statistics. A new kind needs no new format version.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace tensortap {

/// Trials store these numbers, so new kinds go at the end. Readers pass over unknown ones.
enum class MeasurementKind : uint32_t {  // NOLINT(performance-enum-size): trials store 32 bits.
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

/// Merges `next`, which measures `next_count` elements, into `values`, which measures `count`.
/// This serves both for the parts of a step and for shards. Either list may be empty.
void merge_measurement(MeasurementKind kind, std::vector<double>& values, int64_t count,
                       std::span<const double> next, int64_t next_count);

/// From an `inactive_units` measurement, the share of units that were active for less than
/// `activity` of the time. `activity` is rounded down to one of `activity_levels`.
inline double share_less_active_than(std::span<const double> inactive_units, double activity) {
  size_t level = activity_levels.size() - 1;
  while (level > 0 && activity_levels.at(level) > activity) --level;
  return inactive_units[level];
}

}  // namespace tensortap
