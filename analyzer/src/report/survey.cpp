#include "survey.hpp"

namespace tensortap {
namespace {

constexpr int64_t most_columns = 400;
/// A unit that is active less than this share of the time counts as dead.
constexpr double least_activity = 0.01;
constexpr Roles activation_roles{Role::input, Role::layer_output, Role::output};

void add_to_table(Profile& profile, const Reading& reading) {
  const Stats& stats = reading.record.stats;
  const int64_t step = reading.step.global_step();
  if (profile.readings++ == 0) {
    profile.order = reading.record.order;
    profile.dtype = reading.record.dtype;
    profile.shape = reading.shape();
  }
  if (stats.finite_count() > 0) {
    profile.elements.add(stats.min);
    profile.elements.add(stats.max);
  }
  if (step > profile.last_step) {
    profile.last_step = step;
    profile.last_norm = reading.value(Statistic::l2);
  }
  std::optional<Step>& first = profile.first_non_finite;
  if (!stats.all_finite() && (!first || step < first->global_step())) first = reading.step;
}

void add_to_strips(Profile& profile, const Reading& reading, Role role, const Axis& axis,
                   size_t column) {
  const Record& record = reading.record;
  if (role == Role::gradient && reading.step.update != Update::skipped) {
    if (const auto norm = reading.value(Statistic::l2)) profile.size.add(axis, column, *norm);
  }
  if (!activation_roles.has(role) || record.stats.count == 0 || !is_floating(record.dtype)) return;
  // -inf is how masks are written, so it is passed over.
  const bool broken = record.stats.nan_count + record.stats.positive_inf_count > 0;
  const auto count = static_cast<double>(std::max<int64_t>(record.stats.finite_count(), 1));
  profile.size.add(axis, column,
                   broken ? NAN : record.stats.finite(Statistic::l2) / std::sqrt(count));
  profile.zeros.add(axis, column, record.stats.get(Statistic::zero_fraction));
  if (reading.reader == nullptr) return;
  const auto units = reading.reader->measurement(record, MeasurementKind::inactive_units);
  if (!units.empty())
    profile.inactive.add(axis, column, share_less_active_than(units, least_activity));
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
  for_each_reading(trial, scope, scope.tensors(trial), [&](const Reading& reading) {
    Profile& profile = profiles[reading.record.tensor];
    const Role role = tensors[reading.record.tensor].role;
    const size_t column = axis.column_of(reading.step);
    add_to_table(profile, reading);
    if (reading.step.in(axis.mode())) add_to_strips(profile, reading, role, axis, column);
    if (role != Role::loss && role != Role::learning_rate) return;
    if (const std::optional<double> mean = reading.value(Statistic::mean))
      profile.curves.try_emplace(reading.step.mode, axis.columns())
          .first->second[column]
          .add(*mean);
  });
  return profiles;
}

}  // namespace tensortap
