// The rules on how the loss falls, in training and in evaluation.

#include <fmt/format.h>

#include "builtin.hpp"
#include "detectors/excuses.hpp"
#include "detectors/level.hpp"

namespace tensortap {
namespace {

/// A run of evaluation steps, with the training since the one before.
struct Pass {
  /// At its first loss.
  Finding start;
  double loss;
  /// NaN if no training loss was saved.
  double training_loss;
};

/// Cuts the course of the first loss into evaluation passes. Single batches are too noisy to judge.
class PassRule : public Rule {
 public:
  explicit PassRule(const RuleParameters& given) : tensors_(given, Roles{Role::loss}) {}

  void observe(const StepView& view) override {
    const Step& step = view.step;
    if (step.mode == Mode::predict) return;
    std::optional<uint32_t>& followed = may_train(step.mode) ? trained_tensor_ : evaluated_tensor_;
    for (const Record& record : tensors_.of(view)) {
      const double loss = record.stats.get(Statistic::mean);
      if (!followed) followed = record.tensor;
      if (record.tensor != followed || !std::isfinite(loss)) continue;
      if (may_train(step.mode)) {
        training_.add(loss);
        if (!first_training_loss_) first_training_loss_ = loss;
        continue;
      }
      if (std::exchange(trained_, step.counters.trained()) != step.counters.trained()) {
        passes_.push_back({view.finding(record), loss, training_.count > 0 ? training_.mean : NAN});
        training_ = evaluation_ = {};
      }
      passes_.back().loss = evaluation_.add(loss);
    }
  }

 protected:
  Verdict needs_passes(size_t count) const {
    return {.needs = tensors_.needs(fmt::format("{} evaluation passes with a loss", count))};
  }
  std::vector<double> evaluation_losses() const {
    const auto losses = passes_ | std::views::transform(&Pass::loss);
    return {losses.begin(), losses.end()};
  }

  Selection tensors_;
  /// The last may still be going on.
  std::vector<Pass> passes_;
  std::optional<double> first_training_loss_;

 private:
  struct Mean {
    double add(double value) { return mean += (value - mean) / ++count; }
    double mean = 0;
    double count = 0;
  };

  std::optional<uint32_t> trained_tensor_;
  std::optional<uint32_t> evaluated_tensor_;
  /// How many steps had trained when the last pass began.
  int64_t trained_ = -1;
  Mean training_;
  Mean evaluation_;
};

/// Whether the step has parameters, and they look untrained. Initialization leaves a bias or a
/// norm's weight constant or uniform, with a range of 3.5 deviations. Training gives it tails.
bool is_newly_initialized(const StepView& view) {
  constexpr double widest_range = 4.5;
  const auto is_trained = [&](const Record& record) {
    const Stats& stats = record.stats;
    return record.is(Record::frozen) ||
           (record.rank == 1 && stats.max - stats.min > widest_range * stats.deviation);
  };
  return !view.of(Role::weight).empty() &&
         std::ranges::none_of(view.of(Role::weight), is_trained) &&
         std::ranges::none_of(view.of(Role::bias), is_trained);
}

class LossNotDecreasing : public PassRule {
 public:
  explicit LossNotDecreasing(const RuleParameters& given)
      : PassRule(given),
        window_(given.count("num_steps")),
        share_(given.percentage("diff_percent")) {}

  void observe(const StepView& view) override {
    PassRule::observe(view);
    if (!may_train(view.step.mode)) return;
    if (curves_.empty() && is_newly_initialized(view)) useful_fall_ = fall_from_scratch;
    for (const Record& record : tensors_.of(view)) {
      if (!record.stats.all_finite() || !has_statistics(record)) continue;
      Curve& curve = curves_[record.tensor];
      if (curve.values.empty()) curve.start = view.finding(record);
      curve.values.push_back(record.stats.get(Statistic::mean));
      curve.excuse = why_it_need_not_fall(view, record);
    }
  }

  Verdict verdict() const override {
    Verdict verdict{.needs = tensors_.needs(
                        fmt::format("a finite loss at {} training steps", windows * window_))};
    for (const auto& [tensor, curve] : curves_) {
      const std::span<const double> values = curve.values;
      if (values.size() < windows * window_) continue;
      const size_t quarter = std::max(window_, values.size() / 4);
      const std::span<const double> end = values.last(quarter);
      // One term of a loss may rise while the whole falls, so any loss that fell is enough.
      for (const size_t steps : {size_t{1}, window_, quarter}) {
        if (is_lower(end, values.first(steps), share_)) return {};
      }
      const Reason excuse = tensors_.is_users() ? nullptr : excuse_of(curve, quarter);
      if (excuse != nullptr) {
        verdict.excuses.push_back({curve.start.tensor, curve.start.step, excuse});
        verdict.needs = excuse == excused::evaluation_improves
                            ? ""
                            : "a loss that shows whether the model learns";
        if (excuse == excused::noisy)
          verdict.limit =
              fmt::format("{} has not clearly fallen, but its noise would hide a fall of {:.0f}%.",
                          curve.start.tensor, 100 * resolution_of(end) / mean_of(end));
        continue;
      }
      Finding& finding = verdict.findings.emplace_back(curve.start);
      finding.provisional = true;
      finding.message = fmt::format(
          "{} averages {:.4g} over its first {} saved steps, and {:.4g} over the last {} of {}.",
          finding.tensor, mean_of(values.first(window_)), window_, mean_of(end), quarter,
          values.size());
    }
    return verdict;
  }

 private:
  /// A run must be this many windows long.
  static constexpr size_t windows = 3;
  /// The share by which a loss should fall in fine-tuning, and from a random start.
  static constexpr double fall_in_fine_tuning = 0.05;
  static constexpr double fall_from_scratch = 0.25;

  struct Curve {
    Finding start{};
    std::vector<double> values;
    Reason excuse = nullptr;
  };

  Reason excuse_of(const Curve& curve, size_t quarter) const {
    const std::span<const double> values = curve.values;
    // No kind of loss is meant to be a constant, but for a policy gradient's zero.
    const auto [lowest, highest] = std::ranges::minmax(values);
    if (lowest == highest && lowest != 0) return nullptr;
    if (curve.excuse != nullptr) return curve.excuse;
    const std::vector<double> losses = evaluation_losses();
    const std::span<const double> passes = losses;
    const size_t half = passes.size() / 2;
    if (half > 0 && is_lower(passes.last(half), passes.first(half), share_))
      return excused::evaluation_improves;
    const std::span<const double> end = values.last(quarter);
    const auto shows_a_useful_fall = [&](std::span<const double> some) {
      return some.size() > 1 && resolution_of(some) <= useful_fall_ * mean_of(some);
    };
    const bool rose = is_lower(values.first(quarter), end, share_);
    return rose || shows_a_useful_fall(end) || shows_a_useful_fall(passes.last(half))
               ? nullptr
               : excused::noisy;
  }

  size_t window_;
  double share_;
  double useful_fall_ = fall_in_fine_tuning;
  std::map<uint32_t, Curve> curves_;
};

class Overfit : public PassRule {
 public:
  explicit Overfit(const RuleParameters& given)
      : PassRule(given),
        ratio_(given.number("ratio_threshold")),
        patience_(given.count("patience")),
        start_step_(static_cast<int64_t>(given.count("start_step", 0))) {}

  void observe(const StepView& view) override {
    if (view.step.global_step() >= start_step_) PassRule::observe(view);
  }

  Verdict verdict() const override {
    if (passes_.size() <= patience_ || !first_training_loss_) return needs_passes(patience_ + 1);
    const auto best = std::ranges::min_element(passes_, {}, &Pass::loss);
    // A rise counts beside the best loss, or beside all that was learnt if that is more.
    const double margin =
        ratio_ * std::max(std::abs(best->loss), *first_training_loss_ - best->loss);
    const auto overfits = [&](const Pass& pass) {
      return pass.loss > best->loss + margin && !(pass.training_loss >= best->training_loss) &&
             pass.loss > pass.training_loss + ratio_ * std::abs(pass.training_loss);
    };
    auto onset = passes_.end();
    while (onset > best + 1 && overfits(onset[-1])) --onset;
    if (static_cast<size_t>(passes_.end() - onset) < patience_) return {};
    Finding finding = onset->start;
    finding.provisional = true;
    finding.message = fmt::format(
        "{} in evaluation was lowest, at {:.4g}, at {} step {}. It has risen to {:.4g}, while in "
        "training it has fallen to {:.4g}.",
        finding.tensor, best->loss, to_string(best->start.step.mode), best->start.step.mode_step(),
        passes_.back().loss, passes_.back().training_loss);
    return {{finding}};
  }

 private:
  double ratio_;
  size_t patience_;
  int64_t start_step_;
};

class Overtraining : public PassRule {
 public:
  explicit Overtraining(const RuleParameters& given)
      : PassRule(given),
        delta_(given.number("delta")),
        training_patience_(given.count("patience_train")),
        validation_patience_(given.count("patience_validation")) {}

  Verdict verdict() const override {
    if (passes_.size() < fewest_passes) return needs_passes(fewest_passes);
    std::optional<Finding> finding = stall(&Pass::loss, validation_patience_, "evaluation");
    if (!finding) finding = stall(&Pass::training_loss, training_patience_, "training");
    if (!finding) return {};
    // A run that has levelled off is healthy. It has gone on too long once evaluation gets worse.
    const std::vector<double> losses = evaluation_losses();
    const std::span<const double> passes = losses;
    const size_t third = passes.size() / 3;
    if (!is_lower(passes.subspan(third, third), passes.last(third), least_harm))
      finding->excuse = excused::no_harm;
    return {{*finding}};
  }

 private:
  static constexpr size_t fewest_passes = 3;
  /// The share by which evaluation must have got worse, from the run's middle third to its last.
  static constexpr double least_harm = 0.05;

  std::optional<Finding> stall(double Pass::* loss, size_t patience, std::string_view mode) const {
    const Pass* best = nullptr;
    size_t since = 0;
    for (const Pass& pass : passes_) {
      if (std::isnan(pass.*loss)) continue;
      ++since;
      if (best != nullptr && pass.*loss >= best->*loss - delta_) continue;
      best = &pass;
      since = 0;
    }
    if (best == nullptr || since < patience) return std::nullopt;
    Finding finding = best->start;
    finding.provisional = true;
    finding.message = fmt::format(
        "{} in {} reached {:.4g} here, and {} further passes have not beaten that by {:g}.",
        finding.tensor, mode, best->*loss, since, delta_);
    return finding;
  }

  double delta_;
  size_t training_patience_;
  size_t validation_patience_;
};

}  // namespace

RuleSpec loss_not_decreasing() {
  return {.name = "loss_not_decreasing",
          .severity = Severity::warning,
          .criterion =
              "Neither the mean nor the median training loss of the run's last quarter is below "
              "that of its start, by both diff_percent and its own noise. A loss need not fall if "
              "it is signed, chases a moving target, is an adversary's or is too noisy to tell, or "
              "if evaluation improves.",
          .advice =
              "Check that labels match inputs, that backward() and step() are called, and that the "
              "learning rate is neither near zero nor far too high.",
          .parameters = Selection::with_parameters(
              {{"diff_percent", "0.1", "the least fall, in percent"},
               {"num_steps", "10", "saved steps to average; the run needs three times as many"}}),
          .create = create_rule<LossNotDecreasing>};
}

RuleSpec overfit() {
  return {.name = "overfit",
          .severity = Severity::warning,
          .criterion =
              "In the last evaluation passes the loss is above the training loss, which has "
              "gone on falling, and has risen from its best by a share of that best or of "
              "the whole fall to it, whichever is more.",
          .advice =
              "Keep the checkpoint of the best pass. More data, augmentation, dropout or weight "
              "decay put the turn off.",
          .parameters = Selection::with_parameters(
              {{"ratio_threshold", "0.1", "both of those margins"},
               {"patience", "3", "evaluation passes in a row; healthy runs often rise for two"},
               {"start_step", "0", "the first global step that is judged"}}),
          .create = create_rule<Overfit>};
}

RuleSpec overtraining() {
  return {.name = "overtraining",
          .severity = Severity::note,
          .criterion =
              "The loss of the evaluation passes, or of the training between them, has "
              "stopped setting new bests. It is excused unless evaluation has got worse.",
          .advice = "The run could have stopped here, or gone on at a lower learning rate.",
          .parameters =
              Selection::with_parameters({{"delta", "0.01", "the least fall that is a new best"},
                                          {"patience_train", "5", "passes without one in training"},
                                          {"patience_validation", "10", "the same in evaluation"}}),
          .create = create_rule<Overtraining>};
}

}  // namespace tensortap
