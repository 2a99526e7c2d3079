// dead_relu and saturated_activation, which differ only in the activations that they judge.

#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

/// Healthy runs can lose most of a layer's units as they learn, so a finding is a note unless this
/// share is hardly ever active, or the layer has been bad from the start.
constexpr double grave_share = 0.9;

/// A layer that hardly depends on the input yet has each ReLU dead by the toss of a coin, so a
/// narrow one must be further above a half.
double grave_from_the_start(const Shape& shape, bool relu) {
  const auto units = static_cast<double>(shape.size() > 1 ? std::min(shape[1], shape.back()) : 1);
  return std::max(0.7, relu ? 0.5 + 1.75 / std::sqrt(units) : 0);
}

template <bool Relu>
class InactiveUnits : public Rule {
 public:
  explicit InactiveUnits(const RuleParameters& parameters)
      : activity_(parameters.percentage("threshold_inactivity")),
        share_(parameters.percentage("threshold_layer")),
        selection_(parameters, Roles{Role::layer_output}),
        streaks_(parameters.count("num_steps"), 1, /*to_the_end=*/true) {}

  void observe(const StepView& view) override {
    if (!may_train(view.step.mode)) return;
    if (!selection_.of(view).empty() && !std::exchange(begun_, true)) {
      first_step_ = view.step;
      first_weights_ = view.facts.weight_norm;
    }
    for (const Record& record : selection_.of(view)) {
      const auto units = view.reader.measurement(record, MeasurementKind::inactive_units);
      if (units.empty() || !record.stats.all_finite() || !judges(view, record)) continue;
      const double share = share_less_active_than(units, activity_);
      // The first reading takes some steps to gather, and stands for them unless much has changed.
      const bool first =
          read_.insert(record.tensor).second && view.facts.weight_norm <= 1.2 * first_weights_;
      streaks_.observe(view, record, share > share_, share, first ? &first_step_ : nullptr);
      const Streak* streak = streaks_.current(record);
      if (streak == nullptr) continue;
      grave_[streak->start.tensor] =
          share_less_active_than(units, 0.01) >= grave_share ||
          (streak->from_start &&
           streak->value >= grave_from_the_start(view.reader.shape(record), Relu));
    }
  }

  Verdict verdict() const override {
    const auto describe = [&](const Streak& streak, Finding& finding) {
      finding.message = fmt::format(
          "{:.0f}% of the units of {} are {} over {:g}% of the time, and {:.0f}% still are at the "
          "end.",
          100 * streak.value, finding.tensor, Relu ? "off" : "in their flat range",
          100 * (1 - activity_), 100 * streak.last_value);
      if (!grave_.at(finding.tensor)) finding.severity = Severity::note;
    };
    return streaks_.verdict(describe,
                            selection_.needs(Relu ? "ReLU layers" : "sigmoid or tanh layers"));
  }

 private:
  bool judges(const StepView& view, const Record& record) const {
    const TensorInfo& info = view.info(record);
    if (info.role != Role::layer_output || (info.activation() == Activation::relu) != Relu)
      return false;
    // The units of a model's last layer are its answers, which should be sure of themselves.
    const auto layers = view.of(Role::layer_output);
    const auto is_output = [&](const Record& output) {
      return output.stats.checksum == record.stats.checksum || &output == &record + 1;
    };
    return Relu || selection_.is_users() ||
           (&record != &layers.back() && std::ranges::none_of(view.of(Role::output), is_output));
  }

  double activity_;
  double share_;
  Selection selection_;
  Streaks streaks_;
  bool begun_ = false;
  Step first_step_;
  double first_weights_ = 0;
  std::set<uint32_t> read_;
  /// As of each tensor's last reading.
  std::map<std::string, bool> grave_;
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
              "Too many of a ReLU layer's units are hardly ever positive. It is a note "
              "unless 70% start so (more in a narrow layer), or 90% end so.",
          .advice =
              "Look for a very negative bias before it, or a learning rate that is too high. "
              "Normalization, or a leaky ReLU, keeps units alive.",
          .parameters = parameters("1"),
          .create = create_rule<InactiveUnits<true>>,
          .follows_from = {"divergence", "spike", "gradients_not_cleared", "weight_update_ratio"}};
}

RuleSpec saturated_activation() {
  return {.name = "saturated_activation",
          .severity = Severity::warning,
          .criterion =
              "Too many of a hidden sigmoid or tanh layer's units are mostly where their "
              "slope is under a tenth of its peak. It is a note unless 70% start so, or "
              "90% end so nearly always.",
          .advice = "Its inputs are too large: shrink the initialization, or normalize them.",
          .parameters = parameters("50"),
          .create = create_rule<InactiveUnits<false>>,
          .follows_from = {"divergence", "spike", "gradients_not_cleared", "check_input_images"}};
}

}  // namespace tensortap
