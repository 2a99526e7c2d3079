#include "survey.hpp"

#include <cfloat>

#include "scope/scope_reader.hpp"

namespace tensortap {
namespace {

constexpr int64_t most_columns = 400;
/// A unit that is active less than this share of the time counts as dead.
constexpr double least_activity = 0.01;
constexpr Roles activation_roles{Role::input, Role::layer_output, Role::output};

void add_to_table(Profile& profile, const ScopeReader& reader, const Record& record) {
  const Stats& stats = record.stats;
  const int64_t step = reader.step().global_step();
  if (profile.records++ == 0) {
    profile.order = record.order;
    profile.dtype = record.dtype;
    profile.shape = reader.job().current().shape(record);
  }
  std::optional<Step>& first = profile.first_non_finite;
  if (!stats.all_finite() && (!first || step < first->global_step())) first = reader.step();
  if (record.is(Record::counts_only)) return;
  if (stats.finite_count() > 0) {
    profile.elements.add(stats.min);
    profile.elements.add(stats.max);
  }
  if (step > profile.last_step) {
    profile.last_step = step;
    profile.last_norm = reader.value(record, Statistic::l2);
  }
}

void add_to_strips(Profile& profile, const ScopeReader& reader, const Record& record, Role role,
                   const Axis& axis, size_t column) {
  if (role == Role::gradient && reader.step().update != Update::skipped) {
    if (const auto norm = reader.value(record, Statistic::l2))
      profile.size.add(axis, column, *norm);
  }
  if (!activation_roles.has(role) || record.stats.count == 0 || !is_floating(record.dtype)) return;
  // -inf is how masks are written, so it is passed over.
  const bool broken = record.stats.nan_count + record.stats.positive_inf_count > 0;
  if (broken) profile.size.add(axis, column, NAN);
  if (record.is(Record::counts_only)) return;
  // Only the square can overflow here, and a strip shows any such size as the largest float.
  profile.size.add(axis, column, std::sqrt(std::min(finite_mean_square(record.stats), DBL_MAX)));
  profile.zeros.add(axis, column, record.stats.get(Statistic::zero_fraction));
  const auto units = reader.job().current().measurement(record, MeasurementKind::inactive_units);
  if (const auto share = inactive_share(units, least_activity))
    profile.inactive.add(axis, column, *share);
}

}  // namespace

Axis::Axis(const Trial& trial)
    : mode_(trial.steps(Mode::train, true).empty() ? Mode::global : Mode::train) {
  const std::vector<int64_t> steps = trial.steps(mode_, true);
  const int64_t first = steps.empty() ? 0 : steps.front();
  const int64_t end = steps.empty() ? 1 : steps.back() + 1;
  const int64_t width = (end - first + most_columns - 1) / most_columns;
  for (int64_t edge = first; edge < end; edge += width) edges_.push_back(edge);
  edges_.push_back(end);
}

size_t Axis::column_of(const Step& step) const {
  const int64_t column = (step.counters[mode_] - edges_[0]) / (edges_[1] - edges_[0]);
  return std::clamp<int64_t>(column, 0, std::ssize(edges_) - 2);
}

void Point::add(double value) {
  if (!std::isfinite(value)) {
    non_finite = true;
    return;
  }
  low = std::min(low, value);
  high = std::max(high, value);
  sum += value;
  ++count;
}

void Strip::add(const Axis& axis, size_t column, double value) {
  cells.resize(axis.columns(), blank);
  const auto cell = static_cast<float>(std::min<double>(value, std::numeric_limits<float>::max()));
  cells[column] = std::isfinite(value) ? std::max(cells[column], cell) : INFINITY;
}

void Strip::merge(const Strip& other) {
  cells.resize(other.cells.size(), blank);
  for (size_t i = 0; i < cells.size(); ++i) cells[i] = std::max(cells[i], other.cells[i]);
}

std::vector<Profile> survey(const Trial& trial, const Axis& axis,
                            const std::function<void(double)>& progress) {
  const std::vector<TensorInfo>& tensors = trial.tensors();
  std::vector<Profile> profiles(tensors.size());
  const Scope scope{.progress = progress};
  for (ScopeReader reader(trial, scope, scope.tensors(trial)); reader.next();) {
    const Step& step = reader.step();
    const size_t column = axis.column_of(step);
    for (const Record* record : reader.records()) {
      Profile& profile = profiles[record->tensor];
      const Role role = tensors[record->tensor].role;
      add_to_table(profile, reader, *record);
      if (step.in(axis.mode())) add_to_strips(profile, reader, *record, role, axis, column);
      if (role != Role::loss && role != Role::learning_rate) continue;
      if (const std::optional<double> mean = reader.value(*record, Statistic::mean))
        profile.curves.try_emplace(step.mode, axis.columns()).first->second[column].add(*mean);
    }
  }
  return profiles;
}

}  // namespace tensortap
