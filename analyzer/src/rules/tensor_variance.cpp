#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

class TensorVariance : public Rule {
 public:
  explicit TensorVariance(const RuleParameters& parameters)
      : least_(parameters.number("min_threshold")),
        most_(parameters.text("max_threshold").empty() ? INFINITY
                                                       : parameters.number("max_threshold")),
        selection_(parameters, Roles{Role::weight}),
        streaks_(parameters.count("num_steps"), 1) {
    if (least_ > most_) throw ConfigError("min_threshold is over max_threshold");
  }

  void observe(const StepView& view) override {
    if (!bounded()) return;
    for (const Record& record : selection_.of(view)) {
      if (record.stats.count < 2) continue;
      const double variance = record.stats.get(Statistic::variance);
      streaks_.observe(view, record, !(variance >= least_ && variance <= most_), variance);
    }
  }

  Verdict verdict() const override {
    const auto describe = [&](const Streak& streak, Finding& finding) {
      finding.message = fmt::format("{} has a variance of {:.3g}, outside {:g} to {:g}.",
                                    finding.tensor, streak.value, least_, most_);
    };
    return streaks_.verdict(
        describe, bounded() ? selection_.needs("weights") : "min_threshold or max_threshold");
  }

 private:
  bool bounded() const { return least_ > 0 || std::isfinite(most_); }

  double least_;
  double most_;
  Selection selection_;
  Streaks streaks_;
};

}  // namespace

RuleSpec tensor_variance() {
  return {.name = "tensor_variance",
          .severity = Severity::warning,
          .criterion = "A weight's variance leaves the band that you give.",
          .advice = "Check the tensor's initialization, the learning rate and the weight decay.",
          .parameters = Selection::with_parameters({{"min_threshold", "0", "the least variance"},
                                                    {"max_threshold", "", "the most"},
                                                    {"num_steps", "1", "saved steps in a row"}}),
          .create = create_rule<TensorVariance>,
          .follows_from = {"divergence", "spike", "exploding_tensor"}};
}

}  // namespace tensortap
