#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "passes.hpp"

namespace tensortap {
namespace {

class Overtraining : public Rule {
 public:
  explicit Overtraining(const RuleParameters& parameters)
      : delta_(parameters.number("delta")),
        training_patience_(parameters.count("patience_train")),
        validation_patience_(parameters.count("patience_validation")),
        passes_(parameters) {}

  void observe(const StepView& view) override { passes_.observe(view); }

  Verdict verdict() const override {
    if (passes_.all().size() < 3) return {.needs = passes_.needs(3)};
    for (const auto& finding : {judge(&Pass::loss, validation_patience_, "evaluation"),
                                judge(&Pass::training_loss, training_patience_, "training")}) {
      if (finding) return {{*finding}};
    }
    return {};
  }

 private:
  std::optional<Finding> judge(double Pass::* loss, size_t patience, std::string_view mode) const {
    const Pass* best = nullptr;
    size_t since = 0;
    for (const Pass& pass : passes_.all()) {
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
        "{} in {} reached {:.4g} here, and {} further passes have not "
        "beaten that by {:g}.",
        finding.tensor, mode, best->*loss, since, delta_);
    return finding;
  }

  double delta_;
  size_t training_patience_;
  size_t validation_patience_;
  Passes passes_;
};

}  // namespace

RuleSpec overtraining() {
  return {.name = "overtraining",
          .severity = Severity::note,
          .criterion =
              "The loss of the evaluation passes, or of the training between them, has "
              "stopped setting new bests.",
          .advice = "The run could have stopped here, or gone on at a lower learning rate.",
          .parameters =
              Selection::with_parameters({{"delta", "0.01", "the least fall that is a new best"},
                                          {"patience_train", "5", "passes without one in training"},
                                          {"patience_validation", "10", "the same in evaluation"}}),
          .create = create_rule<Overtraining>,
          .symptom = true};
}

}  // namespace tensortap
