#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"

namespace tensortap {
namespace {

/// A cosine that has run past its end touches zero, which is this share of its peak, and comes
/// back the way that it went, to within the second share.
constexpr double exactly_zero = 1e-12;
constexpr double mirrored = 1e-3;

/// One optimizer's largest learning rate over time.
struct Schedule {
  void add(const StepView& view, const Record& record, double threshold) {
    const double rate = record.stats.max;
    bounced |= zero && last <= exactly_zero * peak && rate > last &&
               std::abs(rate - before_last) <= mirrored * rate;
    if (rate > peak || name.empty()) name = view.info(record).name;
    peak = std::max(peak, rate);
    if (!bounced && rate > threshold * peak) zero.reset();
    if (!zero && rate <= threshold * peak) {
      zero = view.finding(record);
      zero->tensor = name;
      zero->message = fmt::format("{} has fallen from {:.3g} to {:.3g}", name, peak, rate);
    }
    before_last = std::exchange(last, rate);
    last_step = view.step.counters.trained();
  }

  /// Of the group that had the highest rate.
  std::string name;
  double peak = 0;
  double last = 0;
  double before_last = 0;
  int64_t last_step = 0;
  bool bounced = false;
  /// Where it came to zero, unless it has since been raised on purpose.
  std::optional<Finding> zero;
};

class LearningRateZero : public Rule {
 public:
  explicit LearningRateZero(const RuleParameters& parameters)
      : threshold_(parameters.number("threshold")),
        share_(parameters.percentage("run_percent")),
        least_(static_cast<double>(parameters.count("num_steps"))) {}

  void observe(const StepView& view) override {
    const auto rates = view.of(Role::learning_rate);
    for (auto first = rates.begin(); first != rates.end();) {
      const std::string& optimizer = view.info(*first).source;
      const auto end = std::find_if(first, rates.end(), [&](const Record& rate) {
        return view.info(rate).source != optimizer;
      });
      const Record& largest = *std::ranges::max_element(
          first, end, {}, [](const Record& rate) { return rate.stats.max; });
      schedules_[optimizer].add(view, largest, threshold_);
      first = end;
    }
  }

  Verdict verdict() const override {
    Verdict verdict{.needs = schedules_.empty() ? "a wrapped optimizer" : ""};
    for (const auto& [optimizer, schedule] : schedules_) {
      if (!schedule.zero) continue;
      const int64_t left = schedule.last_step - schedule.zero->step.counters.trained();
      if (static_cast<double>(left) <
          std::max(least_, share_ * static_cast<double>(schedule.last_step)))
        continue;
      Finding& finding = verdict.findings.emplace_back(*schedule.zero);
      finding.message = schedule.peak == 0
                            ? fmt::format("{} is zero in all {} steps.", finding.tensor, left + 1)
                            : fmt::format("{} with {} steps still to go{}.", finding.message, left,
                                          schedule.bounced ? ", and then rises again" : "");
    }
    return verdict;
  }

 private:
  double threshold_;
  double share_;
  double least_;
  std::map<std::string, Schedule> schedules_;
};

}  // namespace

RuleSpec learning_rate_zero() {
  return {.name = "learning_rate_zero",
          .severity = Severity::warning,
          .criterion =
              "An optimizer's learning rate comes to zero well before the run ends, and "
              "stays there or bounces back along its cosine.",
          .advice = "Step the scheduler once for each update or epoch, as its length assumes.",
          .parameters = {{"threshold", "1e-6", "the share of its peak that counts as zero"},
                         {"run_percent", "10", "the least share of the run that is left"},
                         {"num_steps", "5", "the least number of steps that are left"}},
          .create = create_rule<LearningRateZero>};
}

}  // namespace tensortap
