#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "passes.hpp"

namespace tensortap {
namespace {

class Overfit : public Rule {
 public:
  explicit Overfit(const RuleParameters& parameters)
      : ratio_(parameters.number("ratio_threshold")),
        patience_(parameters.count("patience")),
        start_step_(static_cast<int64_t>(parameters.count("start_step", 0))),
        passes_(parameters) {}

  void observe(const StepView& view) override {
    if (view.step.global_step() >= start_step_) passes_.observe(view);
  }

  Verdict verdict() const override {
    const std::vector<Pass>& passes = passes_.all();
    const std::optional<double> first = passes_.first_training_loss();
    if (passes.size() <= patience_ || !first) return {.needs = passes_.needs(patience_ + 1)};
    const auto best = std::ranges::min_element(passes, {}, &Pass::loss);
    // A rise counts beside the best loss, or beside all that was learnt if that is more.
    const double margin = ratio_ * std::max(std::abs(best->loss), *first - best->loss);
    const auto overfits = [&](const Pass& pass) {
      return pass.loss > best->loss + margin && !(pass.training_loss >= best->training_loss) &&
             pass.loss > pass.training_loss + ratio_ * std::abs(pass.training_loss);
    };
    auto onset = passes.end();
    while (onset > best + 1 && overfits(onset[-1])) --onset;
    if (static_cast<size_t>(passes.end() - onset) < patience_) return {};
    Finding finding = onset->start;
    finding.provisional = true;
    finding.message = fmt::format(
        "{} in evaluation was lowest, at {:.4g}, at {} step {}. It has risen to {:.4g}, while in "
        "training it has fallen to {:.4g}.",
        finding.tensor, best->loss, to_string(best->start.step.mode), best->start.step.mode_step(),
        passes.back().loss, passes.back().training_loss);
    return {{finding}};
  }

 private:
  double ratio_;
  size_t patience_;
  int64_t start_step_;
  Passes passes_;
};

}  // namespace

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
          .create = create_rule<Overfit>,
          .symptom = true};
}

}  // namespace tensortap
