#pragma once

#include <tensortap/diff.hpp>

namespace tensortap {

/// One trial's record of a tensor, at the step on which `reader` stands.
struct Side {
  const Trial& trial;
  const StepReader& reader;
  const Record& record;
  /// Whether the record was merged from shards.
  bool merged;

  const std::string& name() const { return trial.tensors()[record.tensor].name; }
};

/// How far apart two records are.
struct Distance {
  Basis basis = Basis::checksum;
  bool differs = false;
  /// The largest difference that was seen, over the largest magnitude. It is infinite for a NaN or
  /// an infinity that only one has.
  double relative = 0;
  /// The statistic that shows it best, or else the place of the element that does.
  std::string_view statistic{};
  int64_t element = 0;
  /// Its value in each record.
  std::array<double, 2> values{};
};

/// Goes by the elements if both records have them, and otherwise by statistics that could not
/// differ as they do if every element were within the tolerance. Where the statistics were
/// withheld, it goes by the shapes and the counts of NaNs and infinities.
Distance measure(const Side& a, const Side& b, const std::optional<Tolerance>& tolerance);

/// One sentence on a distance that differs.
std::string describe(const Side& a, const Side& b, const Distance& distance);

}  // namespace tensortap
