// unchanged_tensor and weight_update_ratio. Weights are saved as a step begins, so each step shows
// what the step before did to them.

#include <fmt/format.h>

#include "builtin.hpp"
#include "detectors/band.hpp"

namespace tensortap {
namespace {

/// Beside the step's largest, a gradient this small may be rounding noise.
constexpr double negligible_gradient = 1e-4;
/// A weight with a smaller root mean square, such as a layer scale, is meant to grow fast.
constexpr double tiny_weight = 2e-3;

/// What a training step should do to a parameter.
struct Duty {
  enum Kind : uint8_t {
    /// The step says nothing about it.
    none,
    /// It may stay as it is for good.
    may_rest,
    /// This step need not move it, but some step should.
    move_some_time,
    move,
  };
  Kind kind = none;
  Reason excuse = nullptr;
};

Duty duty_of(const StepView& view, const Record& parameter) {
  const RunState& run = view.run;
  const Record* gradient = view.gradient_of(parameter);
  if (parameter.is(Record::frozen) || view.step.update == Update::skipped ||
      !parameter.stats.all_finite() || (gradient != nullptr && !gradient->stats.all_finite()) ||
      (!run.largest_gradient && view.info(parameter).role == Role::bias)) {
    return {};
  }
  if (view.state(parameter).starved) return {Duty::move};
  if (gradient == nullptr && run.largest_gradient)
    return view.state(parameter).routed ? Duty{Duty::may_rest, excused::routed}
                                        : Duty{Duty::move_some_time};
  if (gradient != nullptr &&
      magnitude(gradient->stats) <= negligible_gradient * run.largest_gradient.value_or(0))
    return {Duty::may_rest, excused::negligible_gradient};
  const Rate rate = rate_of(view, parameter);
  if (rate == Rate::low) return {Duty::none, excused::low_rate};
  const bool has_optimizer = !run.optimizers_named || !view.info(parameter).source.empty();
  if (run.converged && has_optimizer) return {Duty::none, excused::converged};
  // A step without an update only gathers gradients.
  const bool waits = rate == Rate::another_optimizers_turn ||
                     (run.optimizers_take_turns && !has_optimizer) ||
                     (run.updates_shown && view.step.update == Update::unseen);
  return {waits ? Duty::move_some_time : Duty::move};
}

/// Its series is 0 where a parameter moved or was free not to, and otherwise a Sign.
class UnchangedTensor : public Rule {
 public:
  explicit UnchangedTensor(const RuleParameters& given)
      : tensors_(given, Roles{Role::weight, Role::bias}),
        stalled_({.most = 0, .steps = given.count("num_steps", 2) - 1, .fewest_steps = 2}) {}

  void observe(const StepView& view) override {
    if ((!view.run.trains && !tensors_.is_users()) || tensors_.of(view).empty()) return;
    for (const Record& record : tensors_.of(view)) {
      if (!has_statistics(record)) continue;
      Seen& seen = state_of(seen_, record);
      const bool first = !seen.checksum;
      const bool same =
          std::exchange(seen.checksum, record.stats.checksum) == record.stats.checksum;
      // Working out a duty takes time, so it is left out while a parameter moves. When one stops,
      // this step's duty stands in for that of the step before.
      const std::optional<Duty> before = std::exchange(seen.duty, std::nullopt);
      if (first || same) seen.duty = tensors_.is_users() ? Duty{Duty::move} : duty_of(view, record);
      if (first) continue;
      const Duty duty = same ? before.value_or(seen.duty.value_or(Duty())) : Duty{Duty::move};
      if (same) excuses_.accept(view, record, duty.excuse);
      if (duty.kind == Duty::none) continue;
      const bool stuck = same && duty.kind != Duty::may_rest;
      const double sign = stuck ? sign_of(view, record) : moved;
      never_moved_.add(view, record, sign, false, &last_step_);
      if (!stuck || duty.kind == Duty::move) stalled_.add(view, record, sign, false, &last_step_);
    }
    last_step_ = view.step;
    // The steps before the first update were accumulating gradients for it.
    if (view.run.updates_shown && !std::exchange(updates_shown_, true))
      stalled_ = Band(stalled_.terms());
  }

  Verdict verdict() const override {
    const std::string needs = tensors_.needs("trainable weights at 3 training steps");
    Verdict verdict = never_moved_.verdict(describe, needs);
    std::vector<Finding>& findings = verdict.findings;
    for (const Finding& stalled : stalled_.verdict(describe, needs).findings) {
      auto same = std::ranges::find(findings, stalled.tensor, &Finding::tensor);
      if (same == findings.end()) same = findings.insert(same, stalled);
      same->provisional = stalled.provisional;
    }
    verdict.excuses = excuses_.all();
    return verdict;
  }

 private:
  struct Seen {
    std::optional<uint64_t> checksum;
    std::optional<Duty> duty;
  };
  /// What the step says about why a parameter is stuck.
  enum Sign : uint8_t {
    moved,
    unknown,
    starved,
    no_gradient,
    no_optimizer,
    narrow_type,
    has_gradient
  };

  Sign sign_of(const StepView& view, const Record& record) const {
    if (tensors_.is_users() || !view.run.largest_gradient) return unknown;
    if (view.state(record).starved) return starved;
    if (view.gradient_of(record) == nullptr) return no_gradient;
    if (view.run.optimizers_named && view.info(record).source.empty()) return no_optimizer;
    return size_of(record.dtype) < sizeof(float) ? narrow_type : has_gradient;
  }

  static void describe(const Streak& streak, Finding& finding) {
    finding.message = fmt::format("{} has the same bits at {} saved steps in a row.",
                                  finding.tensor, streak.length + 1);
    const auto sign = static_cast<Sign>(streak.last_value);
    if (sign == starved) {
      finding.message += " Like most of the experts beside it, it has long been given no input.";
      finding.advice = "The router has collapsed: add a load-balancing loss, or raise its weight.";
    } else if (sign == no_gradient) {
      finding.message += " It asks for a gradient, and none arrives.";
      finding.advice =
          "Look between this layer and the loss for detach(), .data, no_grad or a trip "
          "through NumPy. If it is not meant to train, set requires_grad to false.";
    } else if (sign == no_optimizer) {
      finding.message += " It has a gradient, and no optimizer.";
      finding.advice =
          "Build the optimizer after the last change to the model's layers. If it is "
          "not meant to train, set requires_grad to false.";
    } else if (sign == narrow_type) {
      finding.message += " It has a gradient, but 16 bits or fewer round its updates away.";
      finding.advice = "Keep the parameters in float32, and use autocast for speed.";
    } else if (sign == has_gradient) {
      finding.message += " It has a gradient.";
    }
  }

  Selection tensors_;
  Band stalled_;
  Band never_moved_{{.most = 0, .steps = std::numeric_limits<size_t>::max(), .fewest_steps = 2}};
  Excuses excuses_;
  bool updates_shown_ = false;
  Step last_step_;
  std::vector<Seen> seen_;
};

class WeightUpdateRatio : public Rule {
 public:
  explicit WeightUpdateRatio(const RuleParameters& given)
      : tensors_(given, Roles{Role::weight}),
        too_small_({.least = given.number("small_threshold"),
                    .steps = given.count("num_steps"),
                    .fewest_steps = 2,
                    .to_the_end = true}),
        too_large_({.most = given.number("large_threshold")}) {}

  void observe(const StepView& view) override {
    if (!view.run.trains || tensors_.of(view).empty()) return;
    for (const Record& record : tensors_.of(view)) {
      Weight& weight = state_of(weights_, record);
      const std::optional<double> ratio = weight.meter.ratio(
          view.step, record.stats, view.reader.measurement(record, MeasurementKind::update_size));
      if (ratio && std::isfinite(*ratio)) judge(view, record, *ratio, weight);
      weight.was_tiny |= finite_mean_square(record.stats) < tiny_weight * tiny_weight;
      weight.duty = weight.moves ? Duty() : duty_of(view, record);
      // The sample may miss the few elements that a sparse gradient moves.
      const Record* gradient = view.gradient_of(record);
      if (gradient != nullptr && 2 * gradient->stats.zero_count >= gradient->stats.count)
        weight.duty = {};
    }
    last_step_ = view.step;
    // The steps before the first update were accumulating gradients for it.
    if (view.run.updates_shown && !std::exchange(updates_shown_, true))
      too_small_ = Band(too_small_.terms());
  }

  Verdict verdict() const override {
    const auto describe = [&](const Streak& streak, Finding& finding) {
      finding.message = fmt::format(
          "A step moves {} by {:.2g} times its own size, outside {:g} to {:g}.", finding.tensor,
          streak.value, too_small_.terms().least, too_large_.terms().most);
      if (too_large_.contains(streak.value))
        finding.last_step = -1;  // Small updates blow nothing up.
    };
    const std::string needs = tensors_.needs("trainable weights at 2 training steps");
    Verdict verdict = too_large_.verdict(describe, needs);
    std::ranges::copy(too_small_.verdict(describe, needs).findings,
                      std::back_inserter(verdict.findings));
    verdict.excuses = excuses_.all();
    return verdict;
  }

 private:
  struct Weight {
    UpdateMeter meter;
    bool was_tiny = false;
    /// Its last update was large enough. Its duty is then not worked out, which saves time.
    bool moves = false;
    /// That of the step before.
    Duty duty;
  };

  void judge(const StepView& view, const Record& record, double ratio, Weight& weight) {
    const bool may_grow = weight.was_tiny && !too_large_.contains(ratio) &&
                          excuses_.accept(view, record, excused::starts_tiny);
    too_large_.add(view, record, ratio, may_grow, &last_step_);
    weight.moves = too_small_.contains(ratio);
    if (weight.moves || weight.duty.kind == Duty::move)
      too_small_.add(view, record, ratio, false, &last_step_);
    if (!weight.moves) excuses_.accept(view, record, weight.duty.excuse);
  }

  Selection tensors_;
  Band too_small_;
  Band too_large_;
  Excuses excuses_;
  bool updates_shown_ = false;
  Step last_step_;
  std::vector<Weight> weights_;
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
          .create = create_rule<UnchangedTensor>};
}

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
          .create = create_rule<WeightUpdateRatio>};
}

}  // namespace tensortap
