// The rules on how often each class occurs, and is recognized.

#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "class_counts.hpp"

namespace tensortap {
namespace {

/// More classes than this, such as the characters of a text, are seldom meant to be balanced.
constexpr size_t few_classes = 20;
/// A class with fewer examples counts as having this many, since a few more or less are chance.
constexpr int64_t few_examples = 3;

class ClassImbalance : public Rule {
 public:
  explicit ClassImbalance(const RuleParameters& parameters)
      : ratio_(parameters.number("threshold_imbalance")),
        error_rate_(parameters.number("threshold_misprediction")),
        counts_(parameters) {}

  void observe(const StepView& view) override { counts_.observe(view); }

  Verdict verdict() const override {
    const ClassTally& overall = counts_.overall();
    if (!overall.start || overall.labels.empty())
      return {.needs = "the collection outputs, with labels"};
    Verdict verdict;
    const auto [rare, common] = std::ranges::minmax_element(
        overall.labels, {}, [](const auto& entry) { return entry.second; });
    if (static_cast<double>(common->second) >
        ratio_ * static_cast<double>(std::max<int64_t>(rare->second, few_examples))) {
      Finding& finding = verdict.findings.emplace_back(*overall.start);
      finding.message =
          fmt::format("In {}, class {} occurs {} times, and class {} only {}.", finding.tensor,
                      common->first, common->second, rare->first, rare->second);
      if (overall.labels.size() > few_classes) finding.severity = Severity::note;
    }
    const ClassTally& latest = counts_.latest();
    for (const auto& entry : latest.predictions) {
      const double errors = 1 - latest.share(entry.first, entry.first).value_or(1);
      if (errors <= error_rate_ || !latest.start) continue;
      Finding& finding = verdict.findings.emplace_back(*latest.start);
      finding.message = fmt::format("Class {} is predicted wrongly {:.0f}% of the time.",
                                    entry.first, 100 * errors);
      finding.severity = Severity::note;
      break;
    }
    for (Finding& finding : verdict.findings) finding.provisional = true;
    return verdict;
  }

 private:
  double ratio_;
  double error_rate_;
  ClassCounts counts_;
};

class Confusion : public Rule {
 public:
  explicit Confusion(const RuleParameters& parameters)
      : least_recall_(parameters.number("min_diag")),
        most_confused_(parameters.number("max_off_diag")),
        counts_(parameters) {}

  void observe(const StepView& view) override { counts_.observe(view); }

  Verdict verdict() const override {
    const ClassTally& tally = counts_.latest();
    Verdict verdict{.needs = "the collection outputs, with labels"};
    double worst = INFINITY;
    for (const auto& [label, row] : tally.predictions) {
      const std::optional<double> recall = tally.share(label, label);
      if (!recall || !tally.start) continue;
      verdict.needs.clear();
      const auto rival = std::ranges::max_element(row, {}, [own = label](const auto& entry) {
        return entry.first == own ? 0 : entry.second;
      });
      const double confused =
          rival->first == label ? 0 : tally.share(label, rival->first).value_or(0);
      if ((*recall >= least_recall_ && confused <= most_confused_) || *recall >= worst) continue;
      worst = *recall;
      verdict.findings = {*tally.start};
      verdict.findings[0].provisional = true;
      verdict.findings[0].message = fmt::format(
          "Class {} is recognized {:.0f}% of the time, and taken for class {} {:.0f}% of the time.",
          label, 100 * *recall, rival->first, 100 * confused);
    }
    return verdict;
  }

 private:
  double least_recall_;
  double most_confused_;
  ClassCounts counts_;
};

}  // namespace

RuleSpec class_imbalance() {
  return {.name = "class_imbalance",
          .severity = Severity::warning,
          .criterion =
              "The commonest class far outnumbers the rarest in training. It is a note if "
              "there are over 20 classes, or if it is only that one class is mostly "
              "predicted wrongly by the end.",
          .advice = "Weight the loss or resample, and judge the model class by class.",
          .parameters = ClassCounts::with_parameters(
              {{"threshold_imbalance", "10", "the most that the counts' ratio may be"},
               {"threshold_misprediction", "0.7", "the most that a class's error rate may be"}}),
          .create = create_rule<ClassImbalance>};
}

RuleSpec confusion() {
  return {.name = "confusion",
          .severity = Severity::note,
          .criterion =
              "In the last evaluation pass, or else late in training, a class with 10 "
              "examples or more is too seldom recognized, or too often taken for one other.",
          .advice = "Look at examples of the two classes, and at their labels.",
          .parameters = ClassCounts::with_parameters(
              {{"min_diag", "0.9", "the least recall"},
               {"max_off_diag", "0.1", "the most that one confusion may be"}}),
          .create = create_rule<Confusion>};
}

}  // namespace tensortap
