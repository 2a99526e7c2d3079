#include <fmt/format.h>

#include <utility>

#include "builtin.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

/// Beside the step's largest, a gradient this small may be rounding noise.
constexpr double negligible_gradient = 1e-4;

class UnchangedTensor : public Rule {
 public:
  explicit UnchangedTensor(const RuleParameters& parameters)
      : selection_(parameters, Roles{Role::weight, Role::bias}),
        stalled_(parameters.count("num_steps", 2) - 1, 2),
        never_moved_(std::numeric_limits<size_t>::max(), 2) {}

  void begin(const Trial& trial, const std::string& /*worker*/) override { trial_ = &trial; }

  void observe(const StepView& view) override {
    if (!view.facts.trains && !selection_.is_users()) return;
    for (const Record& record : selection_.of(view)) {
      if (record.stats.count == 0) continue;
      Seen& seen = state_of(seen_, record);
      // Whether a step moved the tensor shows at the next one.
      if (seen.expect != Expect::nothing) {
        const bool stuck =
            record.stats.checksum == seen.checksum && seen.expect != Expect::may_rest;
        const auto sign = static_cast<double>(stuck ? sign_of(view, record) : Sign::none);
        never_moved_.observe(view, record, stuck, sign, &last_step_);
        if (!stuck || seen.expect == Expect::change)
          stalled_.observe(view, record, stuck, sign, &last_step_);
      }
      seen = {record.stats.checksum, expectation(view, record)};
    }
    if (!selection_.of(view).empty()) last_step_ = view.step;
    // The steps before the first update were accumulating gradients for it.
    if (view.step.update != Update::unseen && !std::exchange(updates_show_, true)) stalled_.clear();
  }

  Verdict verdict() const override {
    const auto describe = [&](const Streak& streak, Finding& finding) { explain(streak, finding); };
    const std::string needs = selection_.needs("trainable weights at 3 training steps");
    Verdict verdict = stalled_.verdict(describe, needs);
    const Verdict never_moved = never_moved_.verdict(describe, needs);
    verdict.needs = never_moved.needs;
    for (const Finding& finding : never_moved.findings) {
      const auto same = std::ranges::find(verdict.findings, finding.tensor, &Finding::tensor);
      if (same == verdict.findings.end()) {
        verdict.findings.push_back(finding);
      } else {
        const bool provisional = same->provisional;
        (*same = finding).provisional = provisional;
      }
    }
    return verdict;
  }

 private:
  enum class Expect : uint8_t {
    /// It is not judged at this step.
    nothing,
    /// There is a good reason for it to stay as it is.
    may_rest,
    /// This step need not move it, but some step should.
    change_some_time,
    change,
  };
  struct Seen {
    uint64_t checksum = 0;
    Expect expect = Expect::nothing;
  };
  /// What the step says about why a parameter is stuck.
  enum class Sign : uint8_t { none, no_gradient, gradient, gradient_and_narrow_type };

  Sign sign_of(const StepView& view, const Record& record) const {
    if (selection_.is_users() || !view.facts.largest_gradient) return Sign::none;
    if (view.gradient_of(record) == nullptr) return Sign::no_gradient;
    return size_of(record.dtype) < sizeof(float) ? Sign::gradient_and_narrow_type : Sign::gradient;
  }

  void explain(const Streak& streak, Finding& finding) const {
    finding.message = fmt::format("{} has the same bits at {} saved steps in a row.",
                                  finding.tensor, streak.length + 1);
    const auto sign = static_cast<Sign>(streak.last_value);
    const auto optimized = [](const TensorInfo& info) {
      return Roles{Role::weight, Role::bias}.has(info.role) && !info.source.empty();
    };
    if (sign == Sign::no_gradient) {
      finding.message += " It asks for a gradient, and none arrives.";
      finding.advice =
          "Look between this layer and the loss for detach(), .data, no_grad or a trip "
          "through NumPy. If it is not meant to train, set requires_grad to false.";
    } else if (sign != Sign::none && !optimized(trial_->tensor(finding.tensor).info()) &&
               std::ranges::any_of(trial_->tensors(), optimized)) {
      finding.message += " It has a gradient, and no optimizer.";
      finding.advice =
          "Build the optimizer after the last change to the model's layers. If it is "
          "not meant to train, set requires_grad to false.";
    } else if (sign == Sign::gradient_and_narrow_type) {
      finding.message += " It has a gradient, but 16 bits or fewer round its updates away.";
      finding.advice = "Keep the parameters in float32, and use autocast for speed.";
    } else if (sign == Sign::gradient) {
      finding.message += " It has a gradient.";
    }
  }

  Expect expectation(const StepView& view, const Record& record) const {
    if (selection_.is_users()) return Expect::change;
    const RunFacts& facts = view.facts;
    const Record* gradient = view.gradient_of(record);
    if (record.is(Record::frozen) || view.step.update == Update::skipped ||
        (!facts.largest_gradient && view.info(record).role == Role::bias) ||
        !record.stats.all_finite() || (gradient != nullptr && !gradient->stats.all_finite())) {
      return Expect::nothing;
    }
    if (gradient == nullptr && facts.largest_gradient) return Expect::change_some_time;
    if (gradient != nullptr &&
        magnitude(gradient->stats) <= negligible_gradient * facts.largest_gradient.value_or(0)) {
      return Expect::may_rest;
    }
    if (facts.learning_rate_low || facts.converged) return Expect::nothing;
    // Optimizers take turns, and a step without an update only gathers gradients.
    const bool waits =
        facts.optimizers > 1 || (updates_show_ && view.step.update == Update::unseen);
    return waits ? Expect::change_some_time : Expect::change;
  }

  const Trial* trial_ = nullptr;
  Selection selection_;
  Streaks stalled_;
  Streaks never_moved_;
  bool updates_show_ = false;
  Step last_step_;
  /// By tensor.
  std::vector<Seen> seen_;
};

}  // namespace

RuleSpec unchanged_tensor() {
  return {.name = "unchanged_tensor",
          .severity = Severity::warning,
          .criterion =
              "A trainable parameter keeps the same bits while it is being trained. The "
              "finding says if it lacks a gradient, an optimizer or precision.",
          .advice =
              "Check that the optimizer has this parameter, that step() is called, and that "
              "the learning rate is not too small to move it.",
          .parameters = Selection::with_parameters({{"num_steps", "10", "saved steps in a row"}}),
          .create = create_rule<UnchangedTensor>,
          .follows_from = {"dead_relu", "saturated_activation", "vanishing_gradient", "all_zero",
                           "divergence", "learning_rate_zero", "exploding_tensor"}};
}

}  // namespace tensortap
