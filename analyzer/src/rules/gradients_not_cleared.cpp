#include <fmt/format.h>

#include "builtin.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

class GradientsNotCleared : public Rule {
 public:
  explicit GradientsNotCleared(const RuleParameters& parameters)
      : streaks_(parameters.count("num_steps"), 2) {}

  void observe(const StepView& view) override {
    for (const Record& gradient : view.of(Role::gradient)) {
      const Record* parameter = view.source_of(gradient);
      if (parameter == nullptr) continue;
      Seen& seen = state_of(seen_, gradient);
      // Adding up gradients is right until an update uses them. Across steps that were not saved,
      // that cannot be told.
      const bool follows = seen.step >= view.facts.unbroken_since;
      const bool stale = gradient.is(Record::accumulated);
      if (follows && (!stale || parameter->stats.checksum != seen.checksum))
        streaks_.observe(view, gradient, stale);
      seen = {view.step.global_step(), parameter->stats.checksum};
    }
  }

  Verdict verdict() const override {
    const auto describe = [](const Streak& streak, Finding& finding) {
      finding.message = fmt::format(
          "{} still holds what the last update used when this step's backward pass begins, and "
          "does so after {} updates in a row.",
          finding.tensor, streak.length);
    };
    return streaks_.verdict(describe, "weights and gradients at 3 steps in a row");
  }

 private:
  /// The last step with this gradient, and the parameter's checksum there.
  struct Seen {
    int64_t step = -1;
    uint64_t checksum = 0;
  };

  Streaks streaks_;
  /// By tensor.
  std::vector<Seen> seen_;
};

}  // namespace

RuleSpec gradients_not_cleared() {
  return {
      .name = "gradients_not_cleared",
      .severity = Severity::error,
      .criterion = "A backward pass adds to a gradient that an update has already used.",
      .advice = "Call zero_grad() on each optimizer between its update and the next backward pass.",
      .parameters = {{"num_steps", "3", "updates in a row"}},
      .create = create_rule<GradientsNotCleared>};
}

}  // namespace tensortap
