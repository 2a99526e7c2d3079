#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "selection.hpp"

namespace tensortap {
namespace {

/// Chance alone throws a small batch's loss about, but does not make the weights grow like this.
constexpr double least_weight_growth = 1.2;
/// From a loss this many times its first value, a run is not expected back.
constexpr double hopeless = 1e4;

/// Follows one loss.
class Climb {
 public:
  void observe(const StepView& view, const Record& record, double factor) {
    const double loss = record.stats.get(Statistic::mean);
    if (steps_++ == 0) first_ = level_ = loss;
    if (!(first_ > 0) || loss < 0) first_ = 0;
    if (first_ == 0) return;
    level_ += (std::min(loss, 10 * first_) - level_) / 10;
    if (level_ < 0.8 * first_ && loss < first_) finding_.reset();  // It has learnt after all.
    follow_weights(view, record);
    if (loss <= 2 * first_) {
      start_.reset();
      if (!growth_) weights_before_ = view.facts.weight_norm;
      return;
    }
    if (!start_ && std::isfinite(loss)) start_ = {growth_.value_or(view.finding(record)), 0, 0};
    if (!start_) return;
    ++start_->steps;
    if (std::isfinite(loss)) start_->peak = std::max(start_->peak, loss);
    const bool weights_grew = !(view.facts.weight_norm < least_weight_growth * weights_before_);
    if (!std::isfinite(loss) || (start_->peak > factor * first_ && weights_grew))
      describe(view, *start_, loss);
  }

  size_t steps() const { return steps_; }
  const std::optional<Finding>& finding() const { return finding_; }

 private:
  /// A stretch of steps with over twice the first loss.
  struct Excursion {
    Finding finding;
    size_t steps;
    double peak;
  };

  /// Weights may swell for some steps before the loss does, and kill or saturate units meanwhile.
  void follow_weights(const StepView& view, const Record& loss) {
    const double last = std::exchange(last_weights_, view.facts.weight_norm);
    if (last == 0 || last_weights_ < 1.05 * last || level_ < 0.9 * first_) {
      growth_.reset();
    } else if (!growth_) {
      growth_.emplace(view.finding(loss)).order = 0;
    }
  }

  void describe(const StepView& view, const Excursion& excursion, double loss) {
    const int64_t began = excursion.finding.step.global_step();
    if (finding_ && (finding_->step.global_step() != began || !finding_->provisional)) return;
    finding_ = excursion.finding;
    finding_->message = fmt::format("{} began at {:.3g}, and climbs from here to {:.3g}",
                                    finding_->tensor, first_, excursion.peak);
    if (weights_before_ > 0 && view.facts.weight_norm > weights_before_) {
      finding_->message += fmt::format(", while the norm of the weights goes from {:.3g} to {:.3g}",
                                       weights_before_, view.facts.weight_norm);
    }
    finding_->message += ". The run does not recover.";
    finding_->provisional =
        loss < hopeless * first_ || (std::isfinite(loss) && excursion.steps < 3);
  }

  size_t steps_ = 0;
  /// 0 for a loss that can be negative, which has no natural scale.
  double first_ = 0;
  /// The recent mean, in which a peak soon fades.
  double level_ = 0;
  double weights_before_ = 0;
  double last_weights_ = 0;
  /// The first of the steps, up to now, at which the weights grew fast and nothing was learnt.
  std::optional<Finding> growth_;
  std::optional<Excursion> start_;
  std::optional<Finding> finding_;
};

class Divergence : public Rule {
 public:
  explicit Divergence(const RuleParameters& parameters)
      : factor_(parameters.number("factor")), selection_(parameters, Roles{Role::loss}) {}

  void observe(const StepView& view) override {
    if (!may_train(view.step.mode)) return;
    adversaries_ = view.facts.optimizers > 1 && !selection_.is_users();
    for (const Record& record : selection_.of(view))
      climbs_[record.tensor].observe(view, record, factor_);
  }

  Verdict verdict() const override {
    Verdict verdict{.needs = selection_.needs("a loss at 2 training steps")};
    for (const auto& [tensor, climb] : climbs_) {
      if (climb.steps() > 1) verdict.needs.clear();
      // One adversary's loss, or one term of a loss, may rise for good.
      const std::optional<Finding>& finding = climb.finding();
      if (finding && (!finding->provisional || (!adversaries_ && climbs_.size() == 1)))
        verdict.findings.push_back(*finding);
    }
    return verdict;
  }

 private:
  double factor_;
  Selection selection_;
  bool adversaries_ = false;
  std::map<uint32_t, Climb> climbs_;
};

}  // namespace

RuleSpec divergence() {
  return {.name = "divergence",
          .severity = Severity::error,
          .criterion =
              "The training loss climbs to many times its first value, or climbs and turns "
              "NaN, while the weights grow, and it never settles below where it began.",
          .advice = "Lower the learning rate, by ten times at first, or warm it up.",
          .parameters = Selection::with_parameters({{"factor", "10", "times the first loss"}}),
          .create = create_rule<Divergence>,
          .follows_from = {"spike", "gradients_not_cleared", "weight_update_ratio"}};
}

}  // namespace tensortap
