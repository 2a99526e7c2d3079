#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "selection.hpp"

namespace tensortap {
namespace {

/// What goes wrong within this many steps of a spike is put down to it.
constexpr int64_t aftermath = 50;

/// The recent and the past course of a positive number.
struct Course {
  /// Later values weigh more, with a memory of about `window` steps.
  void add(double value, size_t window) {
    const double weight = 1 / static_cast<double>(std::min(++steps, window));
    mean += weight * (value - mean);
    if (last > 0 && value > 0)
      log_variance += weight * (std::pow(std::log(value / last), 2) / 2 - log_variance);
    last = value;
    peak_mean = std::max(peak_mean, mean);
    highest = std::max(highest, value);
  }
  /// The spread is that of the logarithm, since small batches give long tails, and is taken from
  /// step to step, so that a trend does not count.
  double sigmas(double value) const { return std::log(value / mean) / std::sqrt(log_variance); }

  size_t steps = 0;
  double last = 0;
  double mean = 0;
  double log_variance = 0;
  double peak_mean = 0;
  double highest = 0;
  bool ever_negative = false;
};

class Spike : public Rule {
 public:
  explicit Spike(const RuleParameters& parameters)
      : factor_(parameters.number("factor")),
        sigmas_(parameters.number("sigmas")),
        window_(parameters.count("window", 2)),
        history_(parameters.count("num_steps", 2)) {}

  void observe(const StepView& view) override {
    if (!may_train(view.step.mode) || view.step.update == Update::skipped) return;
    const Record* grown = first_to_grow(view);
    const bool odd_batch = grown != nullptr && view.info(*grown).role == Role::input;
    bool loss_jumped = false;
    for (const Record& loss : view.of(Role::loss)) {
      Course& course = state_of(losses_, loss);
      const double value = loss.stats.get(Statistic::mean);
      loss_jumped |= value > 2 * course.mean && course.sigmas(value) > sigmas_ / 2;
      // A loss that can be negative has no natural zero to measure its level from.
      course.ever_negative |= value < 0;
      if (!course.ever_negative && is_spike(view, course, value, odd_batch))
        report(view, grown != nullptr ? *grown : loss, view.info(loss).name, value, course, true);
    }
    if (view.facts.largest_gradient && view.facts.all_finite) {
      // Optimizers that take turns each have gradients of their own.
      const auto gradients = view.of(Role::gradient);
      Course& course = state_of(norms_, gradients.front());
      const double norm = view.facts.gradient_norm;
      if (is_spike(view, course, norm, odd_batch)) {
        report(view, grown != nullptr ? *grown : largest_gradient(view), "The gradient norm", norm,
               course, grown != nullptr || loss_jumped || view.of(Role::loss).empty());
      }
    }
    remember_sizes(view);
  }

  Verdict verdict() const override {
    return {findings_, evaluated_
                           ? ""
                           : fmt::format("a loss or gradients at {} training steps", history_ + 1)};
  }

 private:
  static constexpr size_t most_findings = 100;

  /// Adds the value to its course unless it is a spike.
  bool is_spike(const StepView& view, Course& course, double value, bool odd_batch) {
    if (!std::isfinite(value)) return false;
    const bool judged = course.steps >= history_ && course.mean > 0;
    evaluated_ |= judged;
    // Adversaries throw each other about.
    const double factor = factor_ * (view.facts.optimizers > 1 ? 10 : 1);
    const double sigmas = course.sigmas(value);
    const bool high = value > factor * course.peak_mean && value > 2 * course.highest &&
                      (sigmas > sigmas_ || value > 20 * factor * course.peak_mean);
    const bool spike =
        judged && (high || (odd_batch && value > 2 * course.mean && sigmas > sigmas_ / 2));
    // A level that lasts becomes the new normal.
    if (!spike || follows_last_spike(view)) course.add(value, window_);
    return spike;
  }

  bool follows_last_spike(const StepView& view) const {
    return !findings_.empty() && view.step.global_step() <= findings_.back().last_step &&
           view.step.global_step() > findings_.back().step.global_step();
  }

  /// The first input or layer to be several times as large as it has ever been.
  const Record* first_to_grow(const StepView& view) {
    for (const Role role : {Role::input, Role::layer_output}) {
      for (const Record& record : view.of(role)) {
        const double before = state_of(largest_squares_, record);
        if (mean_square(record.stats) > 9 * before && before > 0 && is_floating(record.dtype))
          return &record;
      }
    }
    return nullptr;
  }

  void remember_sizes(const StepView& view) {
    for (const Role role : {Role::input, Role::layer_output}) {
      for (const Record& record : view.of(role)) {
        double& largest = state_of(largest_squares_, record);
        largest = std::max(largest, mean_square(record.stats));
      }
    }
  }

  static const Record& largest_gradient(const StepView& view) {
    const auto gradients = view.of(Role::gradient);
    return *std::ranges::max_element(
        gradients, {}, [](const Record& gradient) { return gradient.stats.get(Statistic::l2); });
  }

  void report(const StepView& view, const Record& where, std::string_view what, double value,
              const Course& course, bool grave) {
    const bool enough =
        findings_.size() >= most_findings ||
        (!findings_.empty() && view.step.global_step() <= findings_.back().last_step);
    if (enough && (!grave || findings_.back().severity != Severity::note)) return;
    Finding& finding = findings_.emplace_back(view.finding(
        where, fmt::format("{} jumps to {:.3g}, from about {:.3g}.", what, value, course.mean)));
    finding.last_step = view.step.global_step() + aftermath;
    if (!grave) finding.severity = Severity::note;
    if (forward_roles.has(view.info(where).role)) {
      finding.message += fmt::format(
          " The first to grow is {}, at {:.3g} times its largest size so far.", finding.tensor,
          std::sqrt(mean_square(where.stats) / largest_squares_[where.tensor]));
    }
  }

  double factor_;
  double sigmas_;
  size_t window_;
  size_t history_;
  bool evaluated_ = false;
  // These go by tensor.
  std::vector<Course> losses_;
  std::vector<Course> norms_;
  std::vector<double> largest_squares_;
  std::vector<Finding> findings_;
};

}  // namespace

RuleSpec spike() {
  return {.name = "spike",
          .severity = Severity::warning,
          .criterion =
              "The loss or the gradient norm is far above its rolling spread, its highest "
              "earlier level and twice its highest earlier value. If the input tripled, "
              "twice the present level is enough. A spike in the gradients alone is a note.",
          .advice =
              "If an input grew, look at that batch. Otherwise clip the gradients, or lower "
              "the learning rate.",
          .parameters = {{"factor", "5", "times the highest earlier level"},
                         {"sigmas", "6", "rolling standard deviations of the logarithm"},
                         {"window", "50", "steps in the rolling mean and spread"},
                         {"num_steps", "5", "saved steps before the first is judged"}},
          .create = create_rule<Spike>,
          .follows_from = {"divergence", "gradients_not_cleared", "weight_update_ratio"}};
}

}  // namespace tensortap
