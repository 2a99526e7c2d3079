// Quantities that are worked out from saved statistics, for the rules and for users alike.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <variant>

#include <tensortap/record.hpp>
#include <tensortap/role.hpp>

namespace tensortap {

class JobReader;
class StepReader;
class Trial;

/// The first two are of one tensor, and the last two of the whole model.
enum class Derived : uint8_t { rms, update_ratio, gradient_norm, weight_norm };

/// Whatever can be named where a statistic is asked for.
using Quantity = std::variant<Statistic, Derived>;

/// The enumerator's own name.
std::string_view to_string(Quantity quantity);
/// Reads a statistic's name or a derived quantity's. Throws ConfigError.
Quantity parse_quantity(std::string_view name);
/// The quantity of the whole model that has this name, if there is one.
std::optional<Derived> model_quantity(std::string_view name);
/// The roles whose tensors make up a quantity of the whole model. It is empty for any other.
Roles model_roles(Quantity quantity);

/// The mean square of the finite elements, or 0 if there are none.
inline double finite_mean_square(const Stats& stats) {
  const double mean = stats.sum / static_cast<double>(std::max<int64_t>(stats.finite_count(), 1));
  return mean * mean + stats.deviation * stats.deviation;
}

/// The root mean square of the elements. NaNs and infinities carry through.
inline double rms(const Stats& stats) {
  return stats.get(Statistic::l2) / std::sqrt(static_cast<double>(stats.count));
}

/// A statistic or the `rms` of one record, with its `imported_statistics` measurement if it has
/// one. It is unset for what was not saved, and for the quantities that need more than one record.
std::optional<double> value_of(Quantity quantity, const Record& record,
                               std::span<const double> imported = {});
/// Says why a quantity has no value, for a tensor whose record has these flags.
std::string why_unsaved(Quantity quantity, std::string_view tensor = {}, uint8_t flags = 0);

/// Gives the update ratios of one tensor on one worker: the root mean square of its change in a
/// step, over its root mean square before the change. Weights are saved as a step begins, so the
/// ratio at step n is that of the update in step n - 1.
class UpdateMeter {
 public:
  /// Takes the tensor at every step that has it, in order, with its `update_size` measurement. The
  /// result is unset if no update was measured, if the loss scaler skipped it, or if the tensor
  /// was all zeros before it.
  std::optional<double> ratio(const Step& step, const Stats& stats,
                              std::span<const double> update_size) {
    if (!may_train(step.mode)) return std::nullopt;
    const double before = square_;
    square_ = stats.all_finite() ? finite_mean_square(stats) : NAN;
    if (step.update == Update::skipped) square_ = 0;
    if (update_size.empty() || before == 0) return std::nullopt;
    return update_size[0] / std::sqrt(before);
  }

 private:
  /// The mean square before the next update, or 0 if that update will have no ratio.
  double square_ = 0;
};

/// The l2 norm of several tensors taken as one vector.
struct Norm {
  /// Of the finite elements alone.
  double finite = 0;
  /// As PyTorch defines it: NaNs and infinities carry through.
  double value = 0;
};

/// The model's `gradient_norm` or `weight_norm` at the reader's step: the norm of all parameters'
/// gradients, or of all weights and biases, that the step has. Gradients are divided by a guessed
/// loss scale. It is unset if the step has none, or if the statistics of one were not saved.
std::optional<Norm> model_norm(Derived quantity, const StepReader& reader,
                               const std::vector<TensorInfo>& tensors);

/// `model_norm` as users get it at the job's current step. It is unset too if a shard is lacking.
std::optional<double> model_value(Derived quantity, const JobReader& job,
                                  const std::vector<TensorInfo>& tensors);
/// `model_value` at each step of `mode` that has one. An empty `worker` means the first that has
/// any, with shards merged. Throws TensorUnavailable if there is none.
std::vector<std::pair<Step, double>> model_history(const Trial& trial, Derived quantity, Mode mode,
                                                   const std::string& worker);

/// What the gradients of the reader's step must be divided by: its guessed loss scale, or 1.
double guessed_loss_scale(const StepReader& reader, const std::vector<TensorInfo>& tensors);

/// From an `inactive_units` measurement: the share of units that were active for less than
/// `activity` of the time, which is rounded down to one of `activity_levels`. It is unset if there
/// is no measurement.
std::optional<double> inactive_share(std::span<const double> values, double activity);

}  // namespace tensortap
