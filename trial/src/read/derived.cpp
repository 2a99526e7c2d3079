#include <tensortap/derived.hpp>

#include <fmt/format.h>

#include <tensortap/job_reader.hpp>
#include <tensortap/trial.hpp>

namespace tensortap {
namespace {

constexpr std::array<std::string_view, 4> derived_names{"rms", "update_ratio", "gradient_norm",
                                                        "weight_norm"};

bool is_guessed_scale(const TensorInfo& info) {
  return info.role == Role::loss_scale && info.name == "optimizer/guessed_loss_scale";
}

/// The norm of the finite elements, by a way on which no square overflows or underflows.
double careful_norm(Roles roles, const StepReader& reader, const std::vector<TensorInfo>& tensors) {
  double norm = 0;
  for (const Record& record : reader.records()) {
    if (roles.has(tensors[record.tensor].role))
      norm = std::hypot(norm, record.stats.finite(Statistic::l2));
  }
  return norm;
}

}  // namespace

std::string_view to_string(Quantity quantity) {
  if (const auto* statistic = std::get_if<Statistic>(&quantity)) return to_string(*statistic);
  return derived_names.at(static_cast<size_t>(std::get<Derived>(quantity)));
}

Quantity parse_quantity(std::string_view name) {
  if (const std::optional<Derived> quantity = model_quantity(name)) return *quantity;
  if (std::ranges::count(derived_names, name) > 0)
    return parse_enum<Derived>("statistic", name, derived_names);
  try {
    return parse_statistic(name);
  } catch (const ConfigError&) {
    std::vector<std::string> known(derived_names.begin(), derived_names.end());
    for (int number = 0; number < statistic_count; ++number)
      known.emplace_back(to_string(static_cast<Statistic>(number)));
    throw ConfigError(unknown_name("statistic", name, known));
  }
}

std::optional<Derived> model_quantity(std::string_view name) {
  if (name == "gradient_norm" || name == "grad_norm") return Derived::gradient_norm;
  if (name == "weight_norm") return Derived::weight_norm;
  return std::nullopt;
}

Roles model_roles(Quantity quantity) {
  if (quantity == Quantity(Derived::gradient_norm)) return {Role::gradient};
  if (quantity == Quantity(Derived::weight_norm)) return {Role::weight, Role::bias};
  return {};
}

std::optional<double> value_of(Quantity quantity, const Record& record,
                               std::span<const double> imported) {
  const auto* statistic = std::get_if<Statistic>(&quantity);
  if (statistic == nullptr) {
    const bool known =
        quantity == Quantity(Derived::rms) && !record.is(Record::reported | Record::counts_only);
    return known ? std::optional(rms(record.stats)) : std::nullopt;
  }
  if (record.is(Record::reported)) {
    for (size_t at = 0; at + 1 < imported.size(); at += 2) {
      if (imported[at] == static_cast<double>(*statistic)) return imported[at + 1];
    }
    return std::nullopt;
  }
  constexpr StatisticSet products = set_of(Statistic::prod) | set_of(Statistic::abs_prod);
  constexpr StatisticSet counts =
      set_of(Statistic::count) | set_of(Statistic::nan_count) | set_of(Statistic::inf_count);
  const StatisticSet asked = set_of(*statistic);
  if (record.is(Record::counts_only) && (asked & counts) == 0) return std::nullopt;
  if ((asked & products) != 0 && (record.requested & products) == 0) return std::nullopt;
  return record.stats.get(*statistic);
}

std::string why_unsaved(Quantity quantity, std::string_view tensor, uint8_t flags) {
  const std::string_view name = to_string(quantity);
  if (!model_roles(quantity).empty()) {
    if (!tensor.empty())
      return fmt::format("{} is of the whole model, and not of '{}'", name, printable(tensor));
    return fmt::format("{} needs the statistics of the {}, which were not saved at these steps",
                       name, quantity == Quantity(Derived::weight_norm) ? "weights" : "gradients");
  }
  const std::string subject = fmt::format("the {} of '{}'", name, printable(tensor));
  if (quantity == Quantity(Derived::update_ratio)) {
    return subject +
           " was not measured at these steps; only trainable weights have one, at some of their "
           "training steps";
  }
  if ((flags & Record::counts_only) != 0) {
    return subject +
           " was withheld, since it would reveal generated text; only count, nan_count and "
           "inf_count were saved";
  }
  return subject + (quantity == Quantity(Derived::rms)
                        ? " was not among the statistics that were imported"
                        : " was not saved; list it among the reductions");
}

std::optional<Norm> model_norm(Derived quantity, const StepReader& reader,
                               const std::vector<TensorInfo>& tensors) {
  const Roles roles = model_roles(quantity);
  for (const Record& record : reader.imported()) {
    if (roles.has(tensors[record.tensor].role)) return std::nullopt;
  }
  bool any = false;
  double squares = 0;
  double non_finite = 0;
  for (const Record& record : reader.records()) {
    const Stats& stats = record.stats;
    if (!roles.has(tensors[record.tensor].role)) continue;
    if (record.is(Record::counts_only)) return std::nullopt;
    any = true;
    squares += finite_mean_square(stats) * static_cast<double>(stats.finite_count());
    if (!stats.all_finite()) non_finite += stats.get(Statistic::l2);
  }
  if (!any) return std::nullopt;
  const double scale = quantity == Derived::gradient_norm ? guessed_loss_scale(reader, tensors) : 1;
  const double norm =
      (std::isnormal(squares) ? std::sqrt(squares) : careful_norm(roles, reader, tensors)) / scale;
  return Norm{norm, norm + non_finite};
}

std::optional<double> model_value(Derived quantity, const JobReader& job,
                                  const std::vector<TensorInfo>& tensors) {
  const Roles roles = model_roles(quantity);
  const std::optional<Norm> norm = model_norm(quantity, job.current(), tensors);
  const auto lacks_shards = [&](const Record& record) {
    return record.is(Record::sharded) && roles.has(tensors[record.tensor].role) &&
           job.lacks_shards(record);
  };
  if (!norm || std::ranges::any_of(job.current().records(), lacks_shards)) return std::nullopt;
  return norm->value;
}

std::vector<std::pair<Step, double>> model_history(const Trial& trial, Derived quantity, Mode mode,
                                                   const std::string& worker) {
  const std::vector<TensorInfo>& tensors = trial.tensors();
  const auto counts = [&](const TensorInfo& info) { return model_roles(quantity).has(info.role); };
  std::vector<std::pair<Step, double>> history;
  for (const std::string& name : worker.empty() ? trial.workers() : std::vector{worker}) {
    JobReader job = worker.empty() ? JobReader::merged_into(trial, name) : JobReader(trial, name);
    if (std::ranges::none_of(tensors, counts)) break;
    while (job.next()) {
      const Step& step = job.current().step();
      if (const auto value = step.in(mode) ? model_value(quantity, job, tensors) : std::nullopt)
        history.emplace_back(step, *value);
    }
    if (!history.empty()) return history;
  }
  throw TensorUnavailable(why_unsaved(quantity));
}

Series Trial::series(Quantity quantity, Mode mode, const std::string& worker) const {
  if (model_roles(quantity).empty()) {
    throw ConfigError(fmt::format(
        "{0} is of one tensor: use tensor(name).series. A trial has gradient_norm and weight_norm",
        to_string(quantity)));
  }
  Series series;
  for (const auto& [step, value] :
       model_history(*this, std::get<Derived>(quantity), mode, worker)) {
    series.steps.push_back(step.counters[mode]);
    series.values.push_back(value);
  }
  return series;
}

double guessed_loss_scale(const StepReader& reader, const std::vector<TensorInfo>& tensors) {
  for (const Record& record : reader.records()) {
    if (is_guessed_scale(tensors[record.tensor]) && record.stats.max > 0) return record.stats.max;
  }
  return 1;
}

std::optional<double> inactive_share(std::span<const double> values, double activity) {
  if (values.size() != activity_levels.size()) return std::nullopt;
  return share_less_active_than(values, activity);
}

}  // namespace tensortap
