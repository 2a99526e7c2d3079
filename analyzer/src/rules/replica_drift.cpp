#include <tensortap/hook_config.hpp>

#include "builtin.hpp"
#include "detectors/odd_worker.hpp"

namespace tensortap {
namespace {

class ReplicaDrift : public Rule {
 public:
  explicit ReplicaDrift(const RuleParameters& given)
      : tensors_(given, Roles{Role::weight, Role::bias}) {}

  void begin(const Trial& trial, const std::string& worker) override {
    trial_ = &trial;
    if (is_ranked(worker)) by_worker_.emplace(worker, tensors_);
    alone_ = trial.state() != TrialState::running && by_worker_.size() < 2;
  }

  void observe(const StepView& view) override {
    if (alone_ || !view.run.trains || !by_worker_.contains(view.worker)) return;
    for (const Record& record : by_worker_.at(view.worker).of(view)) copies_.add(view, record);
  }

  Verdict verdict() const override {
    if (!copies_.compared()) return {.needs = tensors_.needs("several workers")};
    if (auto parting = copies_.parting(*trial_))
      return {.findings = {*parting}, .excuses = copies_.local_tensors()};
    std::optional<Finding> note = copies_.never_equal();
    if (!note) return {.excuses = copies_.local_tensors()};
    note->severity = Severity::note;
    note->message = "No trainable parameter of " + note->worker +
                    " was ever equal to the first rank's, so they may not be replicas.";
    note->advice = "If they are meant to be, wrap the model in DistributedDataParallel.";
    return {{*note}};
  }

 private:
  const Trial* trial_ = nullptr;
  bool alone_ = false;
  Selection tensors_;
  /// Each worker's steps have a layout of their own.
  std::map<std::string, Selection> by_worker_;
  OddWorker copies_;
};

}  // namespace

RuleSpec replica_drift() {
  return {.name = "replica_drift",
          .severity = Severity::error,
          .criterion =
              "A parameter that was the same on some workers no longer is. It is a note if no "
              "parameter ever was.",
          .advice =
              "The update before this step used gradients that were not averaged. Look for a "
              "call of the module inside the DDP wrapper, a stray no_sync(), or a step that "
              "only some ranks take.",
          .parameters = Selection::with_parameters({}),
          .create = create_rule<ReplicaDrift>,
          .across_workers = true};
}

}  // namespace tensortap
