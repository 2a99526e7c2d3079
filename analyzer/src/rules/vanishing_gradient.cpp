#include <fmt/format.h>

#include "builtin.hpp"
#include "selection.hpp"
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
    for (const Record& record : view.records) {
      if (!selection_.has(view, record) || !record.stats.all_finite()) continue;
      // Zeros are left out: most of an embedding's gradient is zeros, and all_zero judges the rest.
      const double mean =
          record.stats.l1 / static_cast<double>(record.stats.count - record.stats.zero_count);
      const Streak& so_far = streaks_.current(record.tensor);
      // Behind a layer that starts at zero, a gradient is tiny but growing.
      const bool growing = view.facts.learning_rate_low && so_far.length > 0 && mean > so_far.value;
      streaks_.observe(view, record.tensor, mean < threshold_ && !growing && !view.facts.converged,
                       {view.step, record.order, mean});
    }
  }

  Verdict verdict() const override {
    const auto describe = [&](const std::string& tensor, const Streak& streak) {
      return fmt::format(
          "{} has a mean magnitude of {:.2g}, and stays under {:g} for {} saved steps.", tensor,
          streak.value, threshold_, streak.length);
    };
    return streaks_.verdict(describe, selection_.needs("gradients at 3 or more steps"));
  }

 private:
  double threshold_;
  Selection selection_;
  Streaks streaks_;
};

}  // namespace

RuleSpec vanishing_gradient() {
  return {"vanishing_gradient",
          Severity::warning,
          "The mean magnitude of the nonzero elements of a weight's gradient stays under the "
          "threshold.",
          "Look for saturated sigmoid or tanh layers above this one, and try normalization, "
          "residual connections or a larger initialization.",
          Selection::with_parameters({{"threshold", "1e-7", "the least healthy mean magnitude"},
                                      {"num_steps", "10", "saved steps in a row"}}),
          create_rule<VanishingGradient>};
}

}  // namespace tensortap
