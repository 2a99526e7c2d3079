#include <fmt/format.h>

#include "builtin.hpp"
#include "class_counts.hpp"

namespace tensortap {
namespace {

class Confusion : public Rule {
 public:
  explicit Confusion(const RuleParameters& parameters)
      : least_recall_(parameters.number("min_diag")),
        most_confused_(parameters.number("max_off_diag")),
        counts_(parameters) {}

  void begin(const Trial& trial, const std::string& /*worker*/) override { counts_.begin(trial); }
  void observe(const StepView& view) override { counts_.observe(view); }

  Verdict verdict() const override {
    const ClassTally& tally = counts_.latest();
    Verdict verdict{.needs = "the collection outputs, with labels"};
    double worst = 2;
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
          .create = create_rule<Confusion>,
          .symptom = true};
}

}  // namespace tensortap
