#include <fmt/format.h>

#include "builtin.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

/// Biases and buffers are often zero by design.
bool should_not_be_zero(const TensorInfo& info) {
  return is_first_input(info) || is_weight_gradient(info) ||
         Roles{Role::weight, Role::layer_output, Role::output, Role::custom}.has(info.role);
}

class AllZero : public Rule {
 public:
  explicit AllZero(const RuleParameters& parameters)
      : threshold_(parameters.percentage("threshold")),
        selection_(parameters, should_not_be_zero),
        streaks_(parameters.count("num_steps"), 3) {}

  void observe(const StepView& view) override {
    for (const Record& record : selection_.of(view)) {
      if (record.stats.count == 0 || (!selection_.is_users() && !judges(view, record))) continue;
      const double share =
          static_cast<double>(record.stats.zero_count) / static_cast<double>(record.stats.count);
      // A hinge loss that has reached zero leaves no gradient.
      const bool holds = share >= threshold_ &&
                         !(view.facts.converged && view.info(record).role == Role::gradient);
      streaks_.observe(view, record, holds, share);
    }
  }

  Verdict verdict() const override {
    const auto describe = [](const Streak& streak, Finding& finding) {
      finding.message = fmt::format("{} is {:.4g}% zeros, for {} saved steps in a row.",
                                    finding.tensor, 100 * streak.value, streak.length);
    };
    return streaks_.verdict(describe, selection_.needs("health at 3 training steps"));
  }

 private:
  static bool judges(const StepView& view, const Record& record) {
    if (record.stats.count == 1 || record.is(Record::frozen) || !is_floating(record.dtype))
      return false;
    if (record.is(Record::sharded) && view.info(record).role == Role::gradient) return false;
    // A layer that starts at zero, and all that it feeds, stays so until training moves it.
    return may_train(view.step.mode) ||
           Roles{Role::input, Role::custom}.has(view.info(record).role);
  }

  double threshold_;
  Selection selection_;
  Streaks streaks_;
};

}  // namespace

RuleSpec all_zero() {
  return {.name = "all_zero",
          .severity = Severity::warning,
          .criterion =
              "The share of zeros in a weight, its gradient, the input, a layer's output "
              "or a custom tensor stays at or over the threshold.",
          .advice =
              "For an input, check the data pipeline. For a layer, look for dead ReLUs: a "
              "very negative bias, or a learning rate that is too high.",
          .parameters =
              Selection::with_parameters({{"threshold", "100", "the share of zeros, in percent"},
                                          {"num_steps", "10", "saved steps in a row"}}),
          .create = create_rule<AllZero>,
          .follows_from = {"dead_relu", "saturated_activation", "divergence", "spike",
                           "exploding_tensor"}};
}

}  // namespace tensortap
