#include <fmt/format.h>

#include "builtin.hpp"

namespace tensortap {
namespace {

/// Passes without autograd and without a loss are evaluation only if there is at most one for this
/// many updates. More frequent ones are part of training, as in a GAN.
constexpr size_t updates_per_evaluation = 4;

/// A layer, or a buffer of one, that acts differently in training.
std::string mode_dependent_tensor(const Trial& trial) {
  static const Pattern layer(R"((?i)drop(out|path)|batch_?norm|stochastic_?depth)");
  const std::vector<TensorInfo>& tensors = trial.tensors();
  const auto found = std::ranges::find_if(tensors, [](const TensorInfo& info) {
    return layer.matches(info.operation) || info.name.ends_with("running_mean");
  });
  return found == tensors.end() ? "" : found->name;
}

class WrongMode : public Rule {
 public:
  explicit WrongMode(const RuleParameters& parameters) : needed_(parameters.count("num_steps")) {}

  void begin(const Trial& trial, const std::string& /*worker*/) override { trial_ = &trial; }

  void observe(const StepView& view) override {
    const Step& step = view.step;
    if (step.module_state == ModuleState::unknown) return;
    evaluated_ = true;
    const bool training = step.module_state == ModuleState::training;
    // A backward pass with no update may be after an adversarial example or a saliency map.
    const bool learns = view.run.updates_shown ? step.update != Update::unseen
                                               : view.run.largest_gradient.has_value();
    if (may_train(step.mode) && learns) {
      ++updates_;
      if (training) {
        trained_ = true;
        if (in_eval_.count < needed_) in_eval_ = {};
      } else if (trained_) {
        in_eval_.add(step);
      }
    } else if (!may_train(step.mode) && training) {
      if (may_train(last_mode_) || in_train_.count == 0) in_train_.add(step);
      judges_a_loss_ |= !view.of(Role::loss).empty();
    }
    last_mode_ = step.mode;
  }

  Verdict verdict() const override {
    if (!evaluated_) return {.needs = "a registered PyTorch or LibTorch model"};
    Verdict verdict;
    if (in_eval_.count >= needed_) {
      verdict.findings.push_back(
          {.tensor = "",
           .step = in_eval_.first,
           .order = 0,
           .message = fmt::format("The model was trained in train mode, but from here {} updates "
                                  "are made in eval mode.",
                                  in_eval_.count),
           .advice = "Call model.train() after each evaluation."});
    }
    if (in_train_.count > 0 &&
        (judges_a_loss_ || updates_per_evaluation * in_train_.count <= updates_)) {
      const std::string affected = mode_dependent_tensor(*trial_);
      verdict.findings.push_back(
          {.tensor = "",
           .step = in_train_.first,
           .order = 0,
           .message = "The model is evaluated in train mode" +
                      (affected.empty() ? ", though no dropout or batch norm was seen."
                                        : ", which changes " + affected + "."),
           .severity = affected.empty() ? Severity::note : Severity::warning,
           .advice = "Call model.eval() before evaluating, so that dropout is off and batch norm "
                     "does not learn from held-out data.",
           .provisional = !judges_a_loss_});
    }
    return verdict;
  }

 private:
  struct Steps {
    void add(const Step& step) {
      if (count++ == 0) first = step;
    }
    Step first{};
    size_t count = 0;
  };

  size_t needed_;
  const Trial* trial_ = nullptr;
  bool evaluated_ = false;
  bool trained_ = false;
  size_t updates_ = 0;
  Mode last_mode_ = Mode::global;
  /// Updates in eval mode, and evaluation passes in train mode.
  Steps in_eval_;
  Steps in_train_;
  bool judges_a_loss_ = false;
};

}  // namespace

RuleSpec wrong_mode() {
  return {.name = "wrong_mode",
          .severity = Severity::warning,
          .criterion =
              "A model that was trained in train mode goes on in eval mode, or is evaluated "
              "in train mode. The second is a note if it has no dropout or batch norm.",
          .advice = "",
          .parameters = {{"num_steps", "2", "updates in a row in eval mode"}},
          .create = create_rule<WrongMode>};
}

}  // namespace tensortap
