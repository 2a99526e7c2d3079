// dead_relu and saturated_activation, which differ only in the activations that they judge.

#include <fmt/format.h>

#include "builtin.hpp"
#include "detectors/band.hpp"

namespace tensortap {
namespace {

/// Healthy runs can lose most of a layer's units as they learn. A layer is at fault only if it
/// starts with the first of these shares inactive, or ends with the second hardly ever active.
constexpr double bad_start = 0.7;
constexpr double bad_end = 0.9;
constexpr double hardly_ever = 0.01;
/// In a layer that hardly depends on the input yet, each ReLU is dead with a chance of a half. A
/// bad start must be this many standard deviations above that, which matters in a narrow layer.
constexpr double beyond_chance = 3.5;
/// A layer's first reading takes some steps to gather. It stands for the start of the run unless
/// the weights' norm has grown by more than this factor.
constexpr double little_growth = 1.2;

template <bool Relu>
class InactiveUnits : public BandRule {
 public:
  explicit InactiveUnits(const RuleParameters& given)
      : BandRule({given, has_the_activation},
                 {.most = given.percentage("threshold_layer"),
                  .steps = given.count("num_steps"),
                  .to_the_end = true},
                 Relu ? "ReLU layers" : "sigmoid or tanh layers"),
        activity_(given.percentage("threshold_inactivity")) {}

 private:
  struct Layer {
    bool first_reading_is_of_the_start;
    double units;
    double hardly_ever_active = 0;
  };

  static bool has_the_activation(const TensorInfo& info) {
    return info.role == Role::layer_output && info.activation() != Activation::none &&
           (info.activation() == Activation::relu) == Relu;
  }

  bool judges(const StepView& view) override {
    if (!may_train(view.step.mode) || view.of(Role::layer_output).empty()) return false;
    if (!start_) start_ = {view.step, view.norm(Derived::weight_norm)};
    return true;
  }

  Measure measure(const StepView& view, const Record& record) override {
    const auto units = view.reader.measurement(record, MeasurementKind::inactive_units);
    if (units.empty() || !start_ || !record.stats.all_finite() ||
        !has_the_activation(view.info(record)) ||
        (!Relu && !tensors_.is_users() && is_answer(view, record))) {
      return std::nullopt;
    }
    if (!layers_.contains(record.tensor)) {
      const Shape shape = view.reader.shape(record);
      layers_[record.tensor] = {
          view.norm(Derived::weight_norm) <= little_growth * start_->second,
          static_cast<double>(shape.size() > 1 ? std::min(shape[1], shape.back()) : 1)};
    }
    layers_[record.tensor].hardly_ever_active = inactive_share(units, hardly_ever).value_or(0);
    return inactive_share(units, activity_).value_or(0);
  }

  /// The units of a model's last layer are its answers, which should be sure of themselves.
  static bool is_answer(const StepView& view, const Record& record) {
    return &record == &view.of(Role::layer_output).back() ||
           std::ranges::any_of(view.of(Role::output), [&](const Record& output) {
             return output.stats.checksum == record.stats.checksum || &output == &record + 1;
           });
  }

  void describe(const Streak& streak, Finding& finding) const override {
    finding.message = fmt::format(
        "{:.0f}% of the units of {} are {} over {:g}% of the time, and {:.0f}% are at the end.",
        100 * streak.value, finding.tensor, Relu ? "off" : "in their flat range",
        100 * (1 - activity_), 100 * streak.last_value);
    const Layer& layer = layers_.at(streak.tensor);
    if (streak.from_start && layer.first_reading_is_of_the_start && start_)
      finding.step = start_->first;
    const double by_chance = Relu ? 0.5 + beyond_chance * 0.5 / std::sqrt(layer.units) : 0;
    const bool started_badly = streak.from_start && streak.value >= std::max(bad_start, by_chance);
    if (!started_badly && layer.hardly_ever_active < bad_end)
      finding.excuse = excused::units_specialize;
  }

  double activity_;
  /// The first training step with layers, and the weights' norm there.
  std::optional<std::pair<Step, double>> start_;
  std::map<uint32_t, Layer> layers_;
};

std::vector<RuleSpec::Parameter> parameters(const char* inactivity) {
  return Selection::with_parameters(
      {{"threshold_inactivity", inactivity,
        "the least percentage of the time that a unit is active"},
       {"threshold_layer", "50", "the most units that may be less active, in percent"},
       {"num_steps", "3", "sampled steps in a row, up to the end of the run"}});
}

}  // namespace

RuleSpec dead_relu() {
  return {.name = "dead_relu",
          .severity = Severity::warning,
          .criterion =
              "Too many of a ReLU layer's units are hardly ever positive. It is excused "
              "unless 70% start so (more in a narrow layer), or 90% end so.",
          .advice =
              "Look for a very negative bias before it, or a learning rate that is too high. "
              "Normalization, or a leaky ReLU, keeps units alive.",
          .parameters = parameters("1"),
          .create = create_rule<InactiveUnits<true>>};
}

RuleSpec saturated_activation() {
  return {.name = "saturated_activation",
          .severity = Severity::warning,
          .criterion =
              "Too many of a hidden sigmoid or tanh layer's units are mostly where their "
              "slope is under a tenth of its peak. It is excused unless 70% start so, or "
              "90% end so nearly always.",
          .advice = "Its inputs are too large: shrink the initialization, or normalize them.",
          .parameters = parameters("50"),
          .create = create_rule<InactiveUnits<false>>};
}

}  // namespace tensortap
