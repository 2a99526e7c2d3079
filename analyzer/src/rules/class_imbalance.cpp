#include <fmt/format.h>

#include "builtin.hpp"
#include "class_counts.hpp"

namespace tensortap {
namespace {

/// More classes than this, such as the characters of a text, are seldom meant to be balanced.
constexpr size_t few_classes = 20;

class ClassImbalance : public Rule {
 public:
  explicit ClassImbalance(const RuleParameters& parameters)
      : ratio_(parameters.number("threshold_imbalance")),
        error_rate_(parameters.number("threshold_misprediction")),
        counts_(parameters) {}

  void begin(const Trial& trial, const std::string& /*worker*/) override { counts_.begin(trial); }
  void observe(const StepView& view) override { counts_.observe(view); }

  Verdict verdict() const override {
    const ClassTally& overall = counts_.overall();
    if (!overall.start || overall.labels.empty())
      return {.needs = "the collection outputs, with labels"};
    Verdict verdict;
    const auto [rare, common] = std::ranges::minmax_element(
        overall.labels, {}, [](const auto& entry) { return entry.second; });
    // A few examples more or less may be chance.
    if (static_cast<double>(common->second) >
        ratio_ * static_cast<double>(std::max<int64_t>(rare->second, 3))) {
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
          .create = create_rule<ClassImbalance>,
          .symptom = true};
}

}  // namespace tensortap
