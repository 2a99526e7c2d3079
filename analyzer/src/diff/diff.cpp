#include <tensortap/diff.hpp>

#include <fmt/format.h>

#include "comparison.hpp"
#include "step_pairs.hpp"

namespace tensortap {
namespace {

/// Imported statistics have no checksum, and a StepReader leaves them out. This looks for them at
/// the step on which `reader` stands, and returns an obstacle or "".
std::string find_imported(const Trial& trial, const StepReader& reader, const Scope& scope) {
  const int64_t step = reader.step().global_step();
  std::vector<bool> unread = scope.tensors(trial);
  for (const Record& record : reader.records()) unread[record.tensor] = false;
  for (size_t number = 0; number < unread.size(); ++number) {
    if (!unread[number]) continue;
    const Tensor tensor = trial.tensor(trial.tensors()[number].name);
    const std::vector<std::string> holders = tensor.workers(step);
    if (!holders.empty() && !tensor.sample(step, Mode::global, holders[0]).reported.empty()) {
      return fmt::format("'{}' was imported as statistics, which cannot be compared",
                         tensor.info().name);
    }
  }
  return {};
}

}  // namespace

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
  const Scope& scope = options.scope;
  const std::array workers{scope.workers(first), scope.workers(second)};
  Comparison comparison(first, second, options);
  std::vector<std::string> shared;
  for (const size_t side : {0, 1}) {
    for (const std::string& worker : workers[side]) {
      if (std::ranges::count(workers[1 - side], worker) == 0) {
        StepReader reader(side == 0 ? first : second, worker);
        comparison.add_missing(side, worker, worker, reader.next() ? reader.step() : Step());
      } else if (side == 0) {
        shared.push_back(worker);
      }
    }
  }
  std::optional<std::string> imported;
  for (size_t i = 0; i < shared.size(); ++i) {
    for (StepPairs pairs(first, second, shared[i], options); pairs.next();) {
      comparison.add(shared[i], pairs.pair());
      const StepReader* reader = pairs.pair()[0];
      if (reader == nullptr) continue;
      if (!imported) imported = find_imported(first, *reader, scope);
      scope.progress((static_cast<double>(i) + reader->progress()) /
                     static_cast<double>(shared.size()));
    }
  }
  Diff result = comparison.result();
  if (result.obstacle.empty()) result.obstacle = imported.value_or("");
  return result;
}

}  // namespace tensortap
