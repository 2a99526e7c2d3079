#include <tensortap/diff.hpp>

#include <fmt/format.h>

#include "comparison.hpp"

namespace tensortap {

std::optional<Tolerance> Tolerance::of(std::optional<double> rtol, std::optional<double> atol) {
  if (!rtol && !atol) return std::nullopt;
  const Tolerance tolerance{rtol.value_or(0), atol.value_or(0)};
  if (tolerance.rtol >= 0 && tolerance.atol >= 0) return tolerance;
  throw ConfigError(fmt::format("rtol and atol must be 0 or more, not {} and {}", tolerance.rtol,
                                tolerance.atol));
}

std::string_view to_string(Basis basis) {
  return std::array{"checksum", "elements", "statistics", "shape", "dtype", "missing"}.at(
      static_cast<size_t>(basis));
}

RuleStatus Diff::status() const {
  if (!differences.empty()) return RuleStatus::fired;
  return obstacle.empty() ? RuleStatus::passed : RuleStatus::not_evaluated;
}

Diff diff(const Trial& first, const Trial& second, const DiffOptions& options) {
  Comparison comparison(first, second, options);
  comparison.catch_up();
  if (!options.common) comparison.find_lone_steps();
  return comparison.result();
}

}  // namespace tensortap
