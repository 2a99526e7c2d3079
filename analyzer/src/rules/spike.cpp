#include <fmt/format.h>

#include "builtin.hpp"
#include "detectors/excuses.hpp"
#include "detectors/level.hpp"

namespace tensortap {
namespace {

/// A value is elevated at this many times a level. A spike is so even beside the highest value.
constexpr double elevated = 2;
/// At this many times `factor`, a value is a spike however noisy its series is.
constexpr double beyond_any_noise = 20;
/// In a GAN each loss swings as the other network learns, so `factor` is this many times higher.
constexpr double allowance_for_swings = 10;
/// An input or a layer has grown if its root mean square is this many times its largest so far.
constexpr double growth = 3;
/// Spikes within this many steps of one are part of it.
constexpr int64_t one_episode = 50;
constexpr size_t most_findings = 100;

class Spike : public Rule {
 public:
  explicit Spike(const RuleParameters& given)
      : factor_(given.number("factor")),
        sigmas_(given.number("sigmas")),
        window_(given.count("window", 2)),
        history_(given.count("num_steps", 2)) {}

  void observe(const StepView& view) override {
    if (!may_train(view.step.mode) || view.step.update == Update::skipped) return;
    measure_growth(view);
    bool loss_jumped = false;
    for (const Record& loss : view.of(Role::loss)) {
      if (view.state(loss).is_signed || !has_statistics(loss)) continue;
      const double value = loss.stats.get(Statistic::mean);
      loss_jumped |= jumps(level_of(loss), value);
      judge(view, loss, value, nullptr);
    }
    if (view.run.largest_gradient && view.run.all_finite) {
      // Optimizers that take turns each have gradients of their own, and so a series of their own.
      const bool alone = grown_ == nullptr && !loss_jumped && !view.of(Role::loss).empty();
      judge(view, view.of(Role::gradient).front(), view.norm(Derived::gradient_norm),
            alone ? excused::gradients_alone : nullptr);
    }
  }

  Verdict verdict() const override {
    return {findings_, evaluated_
                           ? ""
                           : fmt::format("a loss or gradients at {} training steps", history_ + 1)};
  }

 private:
  Level& level_of(const Record& series) {
    return levels_.try_emplace(series.tensor, window_).first->second;
  }

  /// Half the evidence of a spike, which is enough beside a second sign.
  bool jumps(const Level& level, double value) const {
    return value > elevated * level.recent && level.sigmas(value) > sigmas_ / 2;
  }

  /// `series` is a loss, or the first of the gradients whose norm `value` is.
  void judge(const StepView& view, const Record& series, double value, Reason excuse) {
    if (!std::isfinite(value)) return;
    Level& level = level_of(series);
    const int64_t step = view.step.global_step();
    const bool in_episode =
        !findings_.empty() && step <= findings_.back().step.global_step() + one_episode;
    if (in_episode && series.tensor == spiked_ && value <= elevated * level_before_)
      findings_.back().last_step = std::min(findings_.back().last_step, step - 1);
    const bool judged = level.steps >= history_ && level.recent > 0;
    evaluated_ |= judged;
    const bool swings = view.run.optimizers_take_turns || view.run.moving_target;
    const double factor = factor_ * (swings ? allowance_for_swings : 1);
    const bool unusual = level.sigmas(value) > sigmas_;
    const bool over_all = value > factor * level.peak && value > elevated * level.highest &&
                          (unusual || value > beyond_any_noise * factor * level.peak);
    // A loss that has fallen far can spike without passing its first values.
    const bool relapses = view.info(series).role == Role::loss && unusual &&
                          value > level.relapse() && value > factor * level.recent &&
                          value > elevated * level.overshoot * level.recent;
    const bool odd_batch =
        grown_ != nullptr && view.info(*grown_).role == Role::input && jumps(level, value);
    if (!judged || (!over_all && !relapses && !odd_batch)) return level.add(value);
    if (!over_all && !odd_batch && small_batch_) excuse = excused::small_batch;
    const bool graver = in_episode && excuse == nullptr && !findings_.back().excuse.empty();
    if ((!in_episode || graver) && findings_.size() < most_findings)
      report(view, series, value, level.recent, excuse);
    // A level that lasts becomes the new normal.
    if (in_episode && step > findings_.back().step.global_step()) level.add(value);
  }

  /// Finds the step's first input or layer that has grown.
  void measure_growth(const StepView& view) {
    grown_ = nullptr;
    for (const Role role : {Role::input, Role::layer_output}) {
      for (const Record& record : view.of(role)) {
        double& largest = state_of(largest_squares_, record);
        const double square = finite_mean_square(record.stats);
        if (square > growth * growth * largest && largest > 0 && grown_ == nullptr &&
            is_floating(record.dtype)) {
          grown_ = &record;
          grown_by_ = std::sqrt(square / largest);
        }
        largest = std::max(largest, square);
      }
    }
    const int64_t size =
        view.of(Role::input).empty() ? 0 : view.of(Role::input).front().stats.count;
    small_batch_ = 2 * size < std::exchange(batch_size_, size);
  }

  void report(const StepView& view, const Record& series, double value, double before,
              Reason excuse) {
    const bool is_loss = view.info(series).role == Role::loss;
    const auto gradients = view.of(Role::gradient);
    const auto norm = [](const Record& gradient) { return gradient.stats.get(Statistic::l2); };
    const Record& where = grown_ != nullptr ? *grown_
                          : is_loss         ? series
                                            : *std::ranges::max_element(gradients, {}, norm);
    Finding& finding = findings_.emplace_back(view.finding(
        where, fmt::format("{} jumps to {:.3g}, from about {:.3g}.",
                           is_loss ? view.info(series).name : "The gradient norm", value, before)));
    finding.last_step = view.step.global_step() + one_episode;
    if (excuse != nullptr) finding.excuse = excuse;
    spiked_ = series.tensor;
    level_before_ = before;
    if (grown_ == nullptr) return;
    finding.message +=
        fmt::format(" The first to grow is {}, at {:.3g} times its largest size so far.",
                    finding.tensor, grown_by_);
    finding.advice = view.info(where).role == Role::input
                         ? "Look at this step's batch, and how it was scaled."
                         : "Look at what this layer computes, and at its last update.";
  }

  double factor_;
  double sigmas_;
  size_t window_;
  size_t history_;
  bool evaluated_ = false;
  // These go by tensor.
  std::map<uint32_t, Level> levels_;
  std::vector<double> largest_squares_;
  // These are about the present step.
  const Record* grown_ = nullptr;
  double grown_by_ = 0;
  int64_t batch_size_ = 0;
  bool small_batch_ = false;
  std::vector<Finding> findings_;
  /// The series of the last finding, and its level before that.
  uint32_t spiked_ = 0;
  double level_before_ = 0;
};

}  // namespace

RuleSpec spike() {
  return {.name = "spike",
          .severity = Severity::warning,
          .criterion =
              "The loss or the gradient norm is far above its rolling spread and its highest "
              "earlier level. The recent level is enough for a loss that gives back a third of its "
              "gain, and "
              "twice that level if the input tripled. A spike in the gradients alone is excused.",
          .advice =
              "Look at this step's labels. If they are sound, clip the gradients or lower the "
              "learning rate.",
          .parameters = {{"factor", "5", "times the earlier level"},
                         {"sigmas", "6", "rolling standard deviations of the logarithm"},
                         {"window", "50", "steps in the rolling mean and spread"},
                         {"num_steps", "5", "saved steps before the first is judged"}},
          .create = create_rule<Spike>};
}

}  // namespace tensortap
