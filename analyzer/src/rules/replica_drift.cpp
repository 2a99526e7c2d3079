#include <fmt/format.h>

#include <unordered_map>

#include <tensortap/hook_config.hpp>

#include "builtin.hpp"
#include "selection.hpp"

namespace tensortap {
namespace {

class ReplicaDrift : public Rule {
 public:
  explicit ReplicaDrift(const RuleParameters& parameters)
      : selection_(parameters, Roles{Role::weight, Role::bias}) {}

  void begin(const Trial& trial, const std::string& worker) override {
    trial_ = &trial;
    if (is_ranked(worker)) selections_.emplace(worker, selection_);
    alone_ = trial.state() != TrialState::running && trial.workers().size() == 1;
  }

  void observe(const StepView& view) override {
    const auto selection = selections_.find(view.worker);
    if (alone_ || !may_train(view.step.mode) || selection == selections_.end()) return;
    Digest digest;
    for (const Record& record : selection->second.of(view)) {
      if (record.is(Record::sharded)) continue;
      const uint64_t salt = (2 * uint64_t{record.tensor} + 1) * 0x9e3779b97f4a7c15;
      digest = {digest.tensors + salt, digest.values + salt * record.stats.checksum};
    }
    if (digest.tensors == 0) return;
    const int64_t step = view.step.mode_step();
    const auto [first, added] = digests_.try_emplace(step, digest);
    if (added || first->second.tensors != digest.tensors) return;
    first_compared_ = std::min(first_compared_.value_or(step), step);
    if (first->second.values != digest.values && (!finding_ || step < finding_->step.mode_step()))
      finding_ = blame(view, selection->second);
  }

  Verdict verdict() const override {
    if (!finding_) return {.needs = first_compared_ ? "" : selection_.needs("several workers")};
    Finding finding = *finding_;
    if (finding.step.mode_step() == first_compared_) {
      finding.severity = Severity::note;
      finding.message += " They were never seen to be equal, so they may not be replicas.";
    }
    return {{finding}};
  }

 private:
  /// Of which tensors a worker has at a step, and of their bits.
  struct Digest {
    uint64_t tensors = 0;
    uint64_t values = 0;
  };

  /// Finds the first parameter that differs, and the worker that has the fewest others with it.
  std::optional<Finding> blame(const StepView& view, Selection& selection) const {
    const int64_t step = view.step.mode_step();
    for (const Record& record : selection.of(view)) {
      if (record.is(Record::sharded)) continue;
      const Tensor tensor = trial_->tensor(view.info(record).name);
      std::vector<std::string> workers = tensor.workers(step, view.step.mode);
      std::erase_if(workers, std::not_fn(is_ranked));
      std::vector<Stats> copies(workers.size());
      std::ranges::transform(workers, copies.begin(), [&](const std::string& worker) {
        return tensor.sample(step, view.step.mode, worker).stats;
      });
      const auto allies = [&](const Stats& copy) {
        return std::ranges::count(copies, copy.checksum, &Stats::checksum);
      };
      const auto usual = std::ranges::max_element(copies, {}, allies);
      const auto odd = std::ranges::find_if(
          copies, [&](const Stats& copy) { return copy.checksum != usual->checksum; });
      if (odd == copies.end()) continue;
      Finding finding = view.finding(record);
      finding.worker = workers[odd - copies.begin()];
      finding.message =
          fmt::format("{} differs between {} and {}: its norm is {:.7g} against {:.7g}.",
                      finding.tensor, finding.worker, workers[usual - copies.begin()],
                      odd->get(Statistic::l2), usual->get(Statistic::l2));
      return finding;
    }
    return finding_;
  }

  const Trial* trial_ = nullptr;
  bool alone_ = false;
  Selection selection_;
  /// Each worker's steps have a layout of their own.
  std::map<std::string, Selection> selections_;
  /// By training step, from the first worker that was seen there.
  std::unordered_map<int64_t, Digest> digests_;
  std::optional<int64_t> first_compared_;
  std::optional<Finding> finding_;
};

}  // namespace

RuleSpec replica_drift() {
  return {.name = "replica_drift",
          .severity = Severity::error,
          .criterion =
              "A parameter that was the same on all workers no longer is. It is a note if "
              "they differ from the first step.",
          .advice =
              "The update before this step used gradients that were not averaged. Look for a "
              "call of the module inside the DDP wrapper, a stray no_sync(), or a step that "
              "only some ranks take.",
          .parameters = Selection::with_parameters({}),
          .create = create_rule<ReplicaDrift>,
          .across_workers = true};
}

}  // namespace tensortap
