#include <fmt/format.h>

#include <chrono>

#include <tensortap/hook_config.hpp>

#include "builtin.hpp"

namespace tensortap {
namespace {

class StalledTraining : public Rule {
 public:
  explicit StalledTraining(const RuleParameters& parameters)
      : threshold_(parameters.number("threshold")) {}

  void begin(const Trial& trial, const std::string& worker) override {
    trial_ = &trial;
    worker_ = worker;
  }

  void observe(const StepView& view) override { last_ = view.step; }

  Verdict verdict() const override {
    // A side writer may well wait for long.
    if (trial_->state(worker_) == TrialState::running && last_ && is_ranked(worker_)) look(*last_);
    return seen_;
  }

 private:
  void look(const Step& last) const {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    const double silence = now.count() - last.start_time - last.seconds;
    seen_.needs.clear();
    if (silence <= threshold_) return;
    seen_.findings = {
        {"", last, std::numeric_limits<uint32_t>::max(),
         fmt::format("The run was alive, but saved nothing for {:.0f} seconds after this step.",
                     silence)}};
  }

  double threshold_;
  const Trial* trial_ = nullptr;
  std::string worker_;
  std::optional<Step> last_;
  /// The clock is read whenever a verdict is asked for.
  mutable Verdict seen_{.needs = "a live run"};
};

}  // namespace

RuleSpec stalled_training() {
  return {.name = "stalled_training",
          .severity = Severity::warning,
          .criterion = "A live run has saved no step for too long.",
          .advice = "Look for a data loader that hangs, or for ranks that wait for each other.",
          .parameters = {{"threshold", "1800", "seconds"}},
          .create = create_rule<StalledTraining>,
          .live = true};
}

}  // namespace tensortap
