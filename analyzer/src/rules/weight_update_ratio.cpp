#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

/// A weight that starts this small, as a layer scale or a last layer may, is meant to grow fast.
constexpr double tiny = 2e-3;

class WeightUpdateRatio : public Rule {
 public:
  explicit WeightUpdateRatio(const RuleParameters& parameters)
      : least_(parameters.number("small_threshold")),
        most_(parameters.number("large_threshold")),
        selection_(parameters, Roles{Role::weight}),
        too_small_(parameters.count("num_steps"), 2, /*to_the_end=*/true),
        too_large_(1, 1) {}

  void observe(const StepView& view) override {
    if (!view.facts.trains || selection_.of(view).empty()) return;
    // A sample shows what the step before did.
    for (const Record& record : selection_.of(view)) {
      Weight& weight = state_of(weights_, record);
      const auto update = view.reader.measurement(record, MeasurementKind::update_size);
      if (!update.empty() && weight.square > 0)
        judge(view, record, update[0] / std::sqrt(weight.square), weight);
      weight.square = mean_square(record.stats);
      weight.started_tiny |= weight.square < tiny * tiny;
    }
    // The steps before the first update were accumulating gradients for it.
    if (view.step.update != Update::unseen && !std::exchange(updates_show_, true))
      too_small_.clear();
    should_move_ = !view.facts.learning_rate_low && !view.facts.converged &&
                   view.facts.optimizers < 2 && view.facts.all_finite &&
                   (view.step.update == Update::applied || !updates_show_);
    last_step_ = view.step;
  }

  Verdict verdict() const override {
    const auto describe = [&](const Streak& streak, Finding& finding) {
      finding.message =
          fmt::format("A step moves {} by {:.2g} times its own size, outside {:g} to {:g}.",
                      finding.tensor, streak.value, least_, most_);
    };
    const std::string needs = selection_.needs("trainable weights at 2 training steps");
    Verdict verdict = too_large_.verdict(describe, needs);
    for (Finding& finding : too_small_.verdict(describe, needs).findings)
      verdict.findings.push_back(std::move(finding));
    return verdict;
  }

 private:
  struct Weight {
    double square = 0;
    bool started_tiny = false;
  };

  void judge(const StepView& view, const Record& record, double ratio, const Weight& weight) {
    if (!std::isfinite(ratio)) return;
    too_large_.observe(view, record, ratio > most_ && !weight.started_tiny, ratio, &last_step_);
    // The sample may miss the few elements that a sparse gradient moves, and one that is rounding
    // noise moves none.
    const Record* gradient = view.gradient_of(record);
    const bool dense =
        gradient == nullptr
            ? !view.facts.largest_gradient
            : 2 * gradient->stats.zero_count < gradient->stats.count &&
                  magnitude(gradient->stats) > 1e-4 * view.facts.largest_gradient.value_or(0);
    if (should_move_ && dense) too_small_.observe(view, record, ratio < least_, ratio, &last_step_);
  }

  double least_;
  double most_;
  Selection selection_;
  Streaks too_small_;
  Streaks too_large_;
  bool updates_show_ = false;
  // These are about the step before, and the weights go by tensor.
  bool should_move_ = false;
  Step last_step_;
  std::vector<Weight> weights_;
};

}  // namespace

RuleSpec weight_update_ratio() {
  return {.name = "weight_update_ratio",
          .severity = Severity::warning,
          .criterion =
              "The size of a weight's update over its own size is once above the band, or "
              "stays below it. Updates are measured on a sample of elements and steps.",
          .advice = "A healthy ratio is near 0.001. Scale the learning rate to match.",
          .parameters = Selection::with_parameters(
              {{"small_threshold", "1e-8", "the least ratio"},
               {"large_threshold", "10", "the most"},
               {"num_steps", "5", "sampled steps in a row below the band"}}),
          .create = create_rule<WeightUpdateRatio>,
          .follows_from = {"unchanged_tensor", "vanishing_gradient", "saturated_activation",
                           "dead_relu", "spike", "divergence", "gradients_not_cleared"}};
}

}  // namespace tensortap
