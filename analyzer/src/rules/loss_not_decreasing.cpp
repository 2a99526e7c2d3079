#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "builtin.hpp"
#include "selection.hpp"

namespace tensortap {
namespace {

/// A fall must exceed the noise by this many standard errors.
constexpr double standard_errors = 2.5;

double mean_of(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.empty() ? 0 : *middle;
}

/// Where a stretch of losses lies, and how far one of them strays. Straying is measured from step
/// to step, so that a trend does not count.
struct Level {
  double centre;
  double noise;
};

std::vector<double> changes_of(std::span<const double> values) {
  std::vector<double> changes;
  for (size_t i = 1; i < values.size(); ++i) changes.push_back(std::abs(values[i] - values[i - 1]));
  return changes;
}

Level by_mean(std::span<const double> values) {
  const std::vector<double> changes = changes_of(values);
  const double squares = std::inner_product(changes.begin(), changes.end(), changes.begin(), 0.0);
  return {mean_of(values),
          std::sqrt(squares / static_cast<double>(2 * std::max<size_t>(changes.size(), 1)))};
}

/// A few bad batches swell the mean's noise, and hide a fall that this sees. For normal noise, the
/// factor turns the median change into the uncertainty that each value leaves in a median.
Level by_median(std::span<const double> values) {
  return {median_of({values.begin(), values.end()}), 1.31 * median_of(changes_of(values))};
}

class LossNotDecreasing : public Rule {
 public:
  explicit LossNotDecreasing(const RuleParameters& parameters)
      : window_(parameters.count("num_steps")),
        share_(parameters.percentage("diff_percent")),
        selection_(parameters, Roles{Role::loss}) {}

  void observe(const StepView& view) override {
    optimizers_ = view.facts.optimizers;
    if (!may_train(view.step.mode)) return;
    for (const Record& record : selection_.of(view)) {
      if (!record.stats.all_finite() || record.stats.count == 0) continue;
      Curve& curve = curves_[record.tensor];
      if (curve.values.empty()) curve.start = view.finding(record);
      curve.values.push_back(record.stats.get(Statistic::mean));
    }
  }

  Verdict verdict() const override {
    if (optimizers_ > 1 && !selection_.is_users()) return {.needs = "a run with one optimizer"};
    Verdict verdict{
        .needs = selection_.needs(fmt::format("a finite loss at {} training steps", 3 * window_))};
    for (const auto& [tensor, curve] : curves_) {
      const std::span<const double> values = curve.values;
      if (values.size() < 3 * window_) continue;
      verdict.needs.clear();
      const size_t quarter = std::max(window_, values.size() / 4);
      const std::span<const double> end = values.last(quarter);
      // One term of a loss may rise while the whole falls, so any loss that fell is enough.
      if (fell(values.first(1), end) || fell(values.first(window_), end) ||
          fell(values.first(quarter), end))
        return {};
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
  struct Curve {
    Finding start{};
    std::vector<double> values;
  };

  bool fell(std::span<const double> start, std::span<const double> end) const {
    // A single step is judged more strictly, since it may be an outlier.
    const double errors =
        standard_errors * (start.size() == 1 ? 2 : 1) *
        std::sqrt(1 / static_cast<double>(start.size()) + 1 / static_cast<double>(end.size()));
    return std::ranges::any_of(std::array{by_mean, by_median}, [&](const auto level) {
      const double first = level(start).centre;
      const Level last = level(end);
      return first - last.centre > std::max(share_ * std::abs(first), errors * last.noise);
    });
  }

  size_t window_;
  double share_;
  Selection selection_;
  size_t optimizers_ = 0;
  std::map<uint32_t, Curve> curves_;
};

}  // namespace

RuleSpec loss_not_decreasing() {
  return {.name = "loss_not_decreasing",
          .severity = Severity::warning,
          .criterion =
              "Neither the mean nor the median training loss of the run's last quarter is below "
              "that of its "
              "start, by both diff_percent and its own noise. Adversaries' losses need not fall, "
              "so a run with several optimizers is not judged.",
          .advice =
              "Check that labels match inputs, that backward() and step() are called, and that the "
              "learning rate is neither near zero nor far too high.",
          .parameters = Selection::with_parameters(
              {{"diff_percent", "0.1", "the least fall, in percent"},
               {"num_steps", "10", "saved steps to average; the run needs three times as many"}}),
          .create = create_rule<LossNotDecreasing>,
          .symptom = true};
}

}  // namespace tensortap
