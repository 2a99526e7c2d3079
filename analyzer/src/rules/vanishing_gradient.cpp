#include <fmt/format.h>

#include "builtin.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

class VanishingGradient : public Rule {
 public:
  explicit VanishingGradient(const RuleParameters& parameters)
      : threshold_(parameters.number("threshold")),
        selection_(parameters, is_weight_gradient),
        streaks_(parameters.count("num_steps"), 3) {}

  void observe(const StepView& view) override {
    for (const Record& record : selection_.of(view)) {
      if (!record.stats.all_finite()) continue;
      // Zeros are left out: most of an embedding's gradient is zeros, and all_zero judges the rest.
      const double mean =
          record.stats.l1 / static_cast<double>(record.stats.count - record.stats.zero_count);
      streaks_.observe(view, record, mean < threshold_ && !excused(view, record, mean), mean);
    }
  }

  Verdict verdict() const override {
    const auto describe = [&](const Streak& streak, Finding& finding) {
      finding.message =
          fmt::format("{} has a mean magnitude of {:.2g}, and stays under {:g} for {} saved steps.",
                      finding.tensor, streak.value, threshold_, streak.length);
    };
    return streaks_.verdict(describe, selection_.needs("gradients at 3 steps"));
  }

 private:
  bool excused(const StepView& view, const Record& record, double mean) const {
    // Behind a layer that starts at zero, a gradient is tiny but growing.
    const Streak* so_far = streaks_.current(record);
    return view.facts.converged ||
           (view.facts.learning_rate_low && so_far != nullptr && mean > so_far->value);
  }

  double threshold_;
  Selection selection_;
  Streaks streaks_;
};

}  // namespace

RuleSpec vanishing_gradient() {
  return {
      .name = "vanishing_gradient",
      .severity = Severity::warning,
      .criterion =
          "The mean magnitude of the nonzero elements of a weight's gradient stays "
          "under the threshold.",
      .advice =
          "Look for sigmoid or tanh layers after this one, and try normalization, "
          "residual connections or a larger initialization.",
      .parameters =
          Selection::with_parameters({{"threshold", "1e-7", "the least healthy mean magnitude"},
                                      {"num_steps", "10", "saved steps in a row"}}),
      .create = create_rule<VanishingGradient>,
      .follows_from = {"dead_relu", "saturated_activation", "divergence", "spike",
                       "softmax_before_loss", "exploding_tensor", "poor_weight_initialization"}};
}

}  // namespace tensortap
