#include <fmt/format.h>

#include "builtin.hpp"
#include "selection.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

/// Biases, buffers and a model's further inputs, such as masks, are often zero by design.
bool should_not_be_zero(const TensorInfo& info) {
  if (info.role == Role::input) return info.name.ends_with("_0") || info.name == "inputs";
  return is_weight_gradient(info) ||
         Roles{Role::weight, Role::layer_output, Role::output, Role::custom}.has(info.role);
}

class AllZero : public Rule {
 public:
  explicit AllZero(const RuleParameters& parameters)
      : threshold_(parameters.number("threshold")),
        selection_(parameters, should_not_be_zero),
        streaks_(parameters.count("num_steps"), 3) {
    if (threshold_ > 100) throw ConfigError("threshold is a percentage, so 100 at most");
  }

  void observe(const StepView& view) override {
    for (const Record& record : view.records) {
      if (!selection_.has(view, record) || record.stats.count == 0) continue;
      const Role role = view.info(record).role;
      // A layer that starts at zero, and all that it feeds, stays so until training moves it.
      const bool unjudged =
          record.stats.count == 1 || record.is(Record::frozen) ||
          (record.is(Record::sharded) && role == Role::gradient) || !is_floating(record.dtype) ||
          (role != Role::input && role != Role::custom && !may_train(view.step.mode));
      if (unjudged && !selection_.is_users()) continue;
      const double share = 100 * record.stats.get(Statistic::zero_fraction);
      // A hinge loss that has reached zero leaves no gradient.
      const bool excused = role == Role::gradient && view.facts.converged;
      streaks_.observe(view, record.tensor, share >= threshold_ && !excused,
                       {view.step, record.order, share});
    }
  }

  Verdict verdict() const override {
    const auto describe = [&](const std::string& tensor, const Streak& streak) {
      return fmt::format("{} is {:.4g}% zeros, for {} saved steps in a row.", tensor, streak.value,
                         streak.length);
    };
    return streaks_.verdict(
        describe, selection_.needs(
                      "weights, gradients, inputs or layer outputs at 3 or more training steps"));
  }

 private:
  double threshold_;
  Selection selection_;
  Streaks streaks_;
};

}  // namespace

RuleSpec all_zero() {
  return {"all_zero",
          Severity::warning,
          "The share of zeros in a weight, its gradient, the input, a layer's output or a custom "
          "tensor stays at or over the threshold.",
          "For an input, check the data pipeline. For a layer, look for dead ReLUs: a very "
          "negative bias, or a learning rate that is too high.",
          Selection::with_parameters({{"threshold", "100", "the share of zeros, in percent"},
                                      {"num_steps", "10", "saved steps in a row"}}),
          create_rule<AllZero>};
}

}  // namespace tensortap
