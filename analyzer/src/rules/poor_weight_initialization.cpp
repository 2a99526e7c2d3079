#include <fmt/format.h>

#include "builtin.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

/// Inside this band a variance does no harm, however it came about. Healthy networks have steps of
/// a hundredfold, after an embedding or a pooling layer.
constexpr double least_harmless = 1e-4;
constexpr double most_harmless = 100;

class PoorWeightInitialization : public Rule {
 public:
  explicit PoorWeightInitialization(const RuleParameters& parameters)
      : threshold_(parameters.number("threshold")),
        steps_(static_cast<int64_t>(parameters.count("steps"))),
        selection_(parameters, Roles{Role::input, Role::layer_output}),
        streaks_(2, 1) {}

  void observe(const StepView& view) override {
    if (!may_train(view.step.mode) || view.step.mode_step() >= steps_) return;
    std::optional<double> before;
    for (const Record& record : selection_.of(view)) {
      const double variance = record.stats.deviation * record.stats.deviation;
      if (!compares(view, record) || !record.stats.all_finite() || variance == 0) continue;
      if (before) {
        const double ratio = variance / *before;
        const bool harmless =
            !selection_.is_users() && variance > least_harmless && variance < most_harmless;
        streaks_.observe(view, record, std::max(ratio, 1 / ratio) > threshold_ && !harmless, ratio);
      }
      before = variance;
    }
  }

  Verdict verdict() const override {
    const auto describe = [](const Streak& streak, Finding& finding) {
      finding.message =
          fmt::format("At the start, {} has {:.3g} times the variance of the layer before.",
                      finding.tensor, streak.value);
      finding.last_step = streak.from_start ? std::numeric_limits<int64_t>::max() : -1;
    };
    Verdict verdict = streaks_.verdict(describe, selection_.needs("layers in the first steps"));
    // What begins later is the doing of training.
    std::erase_if(verdict.findings, [](const Finding& finding) { return finding.last_step < 0; });
    return verdict;
  }

 private:
  /// The model's input and the inputs of its activations, where each layer's gain shows.
  bool compares(const StepView& view, const Record& record) const {
    if (selection_.is_users()) return true;
    const TensorInfo& info = view.info(record);
    if (info.role == Role::input) return is_first_input(info) && is_floating(record.dtype);
    if (activation_of(info.operation) != Activation::none) return false;
    const bool last = &record == &view.records.back();
    return info.activation() != Activation::none ||
           (!last && activation_of(view.info(*(&record + 1)).operation) != Activation::none);
  }

  double threshold_;
  int64_t steps_;
  Selection selection_;
  Streaks streaks_;
};

}  // namespace

RuleSpec poor_weight_initialization() {
  return {.name = "poor_weight_initialization",
          .severity = Severity::warning,
          .criterion =
              "From the first step on, the variance of an activation's input differs from "
              "that of the one before by more than the threshold, and lies outside 0.0001 "
              "to 100.",
          .advice =
              "Scale the layer's initial weights by its fan-in, as the Kaiming and Xavier "
              "schemes do.",
          .parameters = Selection::with_parameters(
              {{"threshold", "10", "the most that it may grow or shrink"},
               {"steps", "10", "how many first steps are judged"}}),
          .create = create_rule<PoorWeightInitialization>,
          .follows_from = {"dead_relu", "saturated_activation"}};
}

}  // namespace tensortap
