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

/// The variance from step to step, which a trend does not inflate.
double noise_of(std::span<const double> values) {
  double squares = 0;
  for (size_t i = 1; i < values.size(); ++i) squares += std::pow(values[i] - values[i - 1], 2);
  return squares / static_cast<double>(2 * std::max<size_t>(values.size() - 1, 1));
}

class LossNotDecreasing : public Rule {
 public:
  explicit LossNotDecreasing(const RuleParameters& parameters)
      : window_(parameters.count("num_steps")),
        share_(parameters.number("diff_percent") / 100),
        selection_(parameters, [](const TensorInfo& info) { return info.role == Role::loss; }) {}

  void observe(const StepView& view) override {
    optimizers_ = view.facts.optimizers;
    if (!may_train(view.step.mode)) return;
    for (const Record& record : view.records) {
      if (!selection_.has(view, record) || !record.stats.all_finite() || record.stats.count == 0)
        continue;
      Curve& curve = curves_[record.tensor];
      if (curve.values.empty()) curve.start = view.finding(record, "");
      curve.values.push_back(record.stats.get(Statistic::mean));
    }
  }

  Verdict verdict() const override {
    if (optimizers_ > 1 && !selection_.is_users())
      return {.needs = "one optimizer, since adversaries' losses need not fall"};
    Verdict verdict{.needs = selection_.needs(
                        fmt::format("a finite loss at {} or more training steps", 3 * window_))};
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
    const double error = std::sqrt(noise_of(end) * (1 / static_cast<double>(start.size()) +
                                                    1 / static_cast<double>(end.size())));
    // A single step is judged more strictly, since it may be an outlier.
    const double margin = standard_errors * error * (start.size() == 1 ? 2 : 1);
    return mean_of(start) - mean_of(end) > std::max(share_ * std::abs(mean_of(start)), margin);
  }

  size_t window_;
  double share_;
  Selection selection_;
  size_t optimizers_ = 0;
  std::map<uint32_t, Curve> curves_;
};

}  // namespace

RuleSpec loss_not_decreasing() {
  return {"loss_not_decreasing",
          Severity::warning,
          "The training loss of the run's last quarter is not below that of its start, by both "
          "diff_percent and its own noise.",
          "Check that labels match inputs, that backward() and step() are called, and that the "
          "learning rate is neither near zero nor far too high.",
          Selection::with_parameters(
              {{"diff_percent", "0.1", "the least fall, in percent"},
               {"num_steps", "10", "saved steps to average; the run needs three times as many"}}),
          create_rule<LossNotDecreasing>,
          /*symptom=*/true};
}

}  // namespace tensortap
