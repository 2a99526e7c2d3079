#include <fmt/format.h>

#include "builtin.hpp"
#include "detectors/excuses.hpp"
#include "detectors/level.hpp"

namespace tensortap {
namespace {

/// The steps in the loss's level, and the least that a collapse must last.
constexpr size_t window = 10;
// These five are in times the first loss.
/// Over this, the loss is climbing.
constexpr double climbing = 2;
/// The level counts no value as higher than this, so that a peak soon fades from it.
constexpr double highest_counted = 10;
/// From this, for `hopeless_steps`, a run is not expected back.
constexpr double hopeless = 1e4;
/// Under the first level the run has begun to learn, and under the second it has learnt after all.
constexpr double learning = 0.9;
constexpr double learnt = 0.8;
constexpr size_t hopeless_steps = 3;
/// Chance alone throws a small batch's loss about, but does not make the weights' norm grow by the
/// first factor. The second, within one step, dates the start of a climb.
constexpr double weight_growth = 1.2;
constexpr double swelling = 1.05;
/// A collapse leaves the loss at least this many times its best.
constexpr double least_collapse = 1.5;

/// Follows one loss, for a climb above its first value or a collapse from its best.
class Course {
 public:
  void add(const StepView& view, const Record& record, double weights, double factor) {
    const double loss = record.stats.get(Statistic::mean);
    if (steps++ == 0) first_ = loss;
    if (!(first_ > 0)) return;
    if (std::isfinite(loss)) {
      collapse_.add(view, record, loss > level_.relapse());
      level_.add(std::min(loss, highest_counted * first_));
      last_loss_ = loss;
    }
    if (level_.recent < learnt * first_ && loss < first_) climb.reset();
    // Weights may swell for some steps before the loss does, and kill or saturate units meanwhile.
    const double last = std::exchange(last_weights_, weights);
    if (last == 0 || weights < swelling * last || level_.recent < learning * first_) {
      growth_.reset();
    } else if (!growth_) {
      growth_.emplace(view.finding(record)).order = 0;
    }
    if (loss <= climbing * first_) {
      if (climb && excursion_)
        climb->last_step = std::min(climb->last_step, view.step.global_step());
      excursion_.reset();
      if (!growth_) weights_before_ = weights;
      return;
    }
    if (!excursion_ && std::isfinite(loss)) excursion_ = {growth_.value_or(view.finding(record))};
    if (!excursion_) return;
    ++excursion_->steps;
    if (std::isfinite(loss)) excursion_->peak = std::max(excursion_->peak, loss);
    if (!std::isfinite(loss) ||
        (excursion_->peak > factor * first_ && weights >= weight_growth * weights_before_))
      describe(*excursion_, loss);
  }

  std::optional<Finding> collapse() const {
    const Finding* start = collapse_.lasting(window);
    if (start == nullptr ||
        level_.recent < std::max(level_.relapse(), least_collapse * level_.best))
      return std::nullopt;
    Finding finding = *start;
    finding.message = fmt::format(
        "{} had fallen from {:.3g} to {:.3g}. From here it is high again, and it ends at {:.3g}.",
        finding.tensor, level_.start, level_.best, last_loss_);
    finding.advice =
        "Go back to a checkpoint before this step. Unless the data changed here, lower the "
        "learning rate.";
    finding.severity = Severity::warning;
    finding.provisional = true;
    return finding;
  }

  size_t steps = 0;
  std::optional<Finding> climb;
  Reason excuse = nullptr;

 private:
  /// A stretch of steps at which the loss is climbing.
  struct Excursion {
    Finding start;
    size_t steps = 0;
    double peak = 0;
  };

  void describe(const Excursion& excursion, double loss) {
    if (climb && !climb->provisional) return;
    if (climb && climb->step.global_step() != excursion.start.step.global_step()) {
      climb->last_step = excursion.start.last_step;  // It is climbing again.
      return;
    }
    climb = excursion.start;
    climb->message = fmt::format("{} began at {:.3g}, and climbs from here to {:.3g}",
                                 climb->tensor, first_, excursion.peak);
    if (weights_before_ > 0 && last_weights_ > weights_before_)
      climb->message += fmt::format(", while the norm of the weights goes from {:.3g} to {:.3g}",
                                    weights_before_, last_weights_);
    climb->message += ". It does not settle clearly below where it began.";
    climb->provisional =
        std::isfinite(loss) && (loss < hopeless * first_ || excursion.steps < hopeless_steps);
  }

  double first_ = 0;
  double last_loss_ = 0;
  Level level_{window};
  Shift collapse_;
  double weights_before_ = 0;
  double last_weights_ = 0;
  /// The first of the steps, up to now, at which the weights swelled and nothing was learnt.
  std::optional<Finding> growth_;
  std::optional<Excursion> excursion_;
};

class Divergence : public Rule {
 public:
  explicit Divergence(const RuleParameters& given)
      : factor_(given.number("factor")), tensors_(given, Roles{Role::loss}) {}

  void observe(const StepView& view) override {
    if (!may_train(view.step.mode) || tensors_.of(view).empty()) return;
    // A NaN that came in with the batch is not the end of a climb.
    const auto has_nan = [](const Record& input) {
      return input.stats.nan_count + input.stats.positive_inf_count > 0;
    };
    if (std::ranges::any_of(view.of(Role::input), has_nan)) return;
    const double weights = view.norm(Derived::weight_norm);
    for (const Record& record : tensors_.of(view)) {
      if (!has_statistics(record)) continue;
      Course& course = courses_[record.tensor];
      course.add(view, record, weights, factor_);
      if (!tensors_.is_users()) course.excuse = why_it_need_not_fall(view, record);
    }
  }

  Verdict verdict() const override {
    Verdict verdict{.needs = tensors_.needs("a loss at 2 training steps")};
    bool some_loss_is_sound = false;
    for (const auto& [tensor, course] : courses_) {
      if (course.steps > 1) verdict.needs.clear();
      std::optional<Finding> finding = course.climb ? course.climb : course.collapse();
      some_loss_is_sound |= !finding;
      if (!finding) continue;
      if (course.excuse == excused::signed_loss ||
          (course.excuse != nullptr && finding->provisional)) {
        verdict.excuses.push_back({finding->tensor, finding->step, course.excuse});
      } else {
        verdict.findings.push_back(*finding);
      }
    }
    // One term of a loss may rise for good while the whole falls.
    if (some_loss_is_sound) std::erase_if(verdict.findings, std::mem_fn(&Finding::provisional));
    return verdict;
  }

 private:
  double factor_;
  Selection tensors_;
  std::map<uint32_t, Course> courses_;
};

}  // namespace

RuleSpec divergence() {
  return {.name = "divergence",
          .severity = Severity::error,
          .criterion =
              "The training loss climbs to many times its first value while the weights grow, or "
              "climbs and turns "
              "NaN, and never settles below where it began. It is a warning if the loss had "
              "fallen, and then "
              "loses a third of its gain for the rest of the run.",
          .advice = "Lower the learning rate, by ten times at first, or warm it up.",
          .parameters = Selection::with_parameters({{"factor", "10", "times the first loss"}}),
          .create = create_rule<Divergence>};
}

}  // namespace tensortap
