#include <fmt/format.h>

#include <utility>

#include "builtin.hpp"
#include "selection.hpp"
#include "streaks.hpp"

namespace tensortap {
namespace {

/// Beside the step's largest, a gradient this small may be rounding noise.
constexpr double negligible_gradient = 1e-4;

class UnchangedTensor : public Rule {
 public:
  explicit UnchangedTensor(const RuleParameters& parameters)
      : selection_(
            parameters,
            [](const TensorInfo& info) { return Roles{Role::weight, Role::bias}.has(info.role); }),
        stalled_(parameters.count("num_steps", 2) - 1, 2),
        never_moved_(std::numeric_limits<size_t>::max(), 2) {}

  void observe(const StepView& view) override {
    const bool updated = view.step.update != Update::unseen;
    const bool trains =
        view.step.mode == Mode::train ||
        (view.step.mode == Mode::global && (updated || view.facts.largest_gradient ||
                                            view.step.module_state == ModuleState::training));
    if (!trains && !selection_.is_users()) return;
    seen_.resize(view.tensors.size());
    for (const Record& record : view.records) {
      if (!selection_.has(view, record) || record.stats.count == 0) continue;
      Seen& seen = seen_[record.tensor];
      const bool same = record.stats.checksum == seen.checksum;
      // Whether a step moved the tensor shows at the next one.
      if (seen.expect != Expect::nothing) {
        const bool stuck = same && seen.expect != Expect::may_rest;
        never_moved_.observe(view, record.tensor, stuck, seen.where);
        if (!stuck || seen.expect == Expect::change)
          stalled_.observe(view, record.tensor, stuck, seen.where);
      }
      seen = {record.stats.checksum, {view.step, record.order}, expectation(view, record)};
    }
    // The steps before the first update were accumulating gradients for it.
    if (updated && !std::exchange(updates_show_, true)) stalled_.clear();
  }

  Verdict verdict() const override {
    const auto describe = [](const std::string& tensor, const Streak& streak) {
      return fmt::format("{} has the same bits at {} saved steps in a row.", tensor,
                         streak.length + 1);
    };
    const std::string needs = selection_.needs("trainable weights at 3 or more training steps");
    Verdict verdict = never_moved_.verdict(describe, needs);
    for (Finding& finding : stalled_.verdict(describe, needs).findings) {
      if (moved_in_whole_run(finding.tensor, verdict))
        verdict.findings.push_back(std::move(finding));
    }
    return verdict;
  }

 private:
  enum class Expect : uint8_t {
    /// It is not judged at this step.
    nothing,
    /// There is a good reason for it to stay as it is.
    may_rest,
    /// This step need not move it, but some step should.
    change_some_time,
    change,
  };
  struct Seen {
    uint64_t checksum = 0;
    Streak where;
    Expect expect = Expect::nothing;
  };

  static bool moved_in_whole_run(const std::string& tensor, const Verdict& never_moved) {
    return std::ranges::count(never_moved.findings, tensor, &Finding::tensor) == 0;
  }

  Expect expectation(const StepView& view, const Record& record) const {
    if (selection_.is_users()) return Expect::change;
    const RunFacts& facts = view.facts;
    const Stats* gradient = facts.gradients[record.tensor];
    if (record.is(Record::frozen) || !record.stats.all_finite() ||
        view.step.update == Update::skipped || (gradient != nullptr && !gradient->all_finite()) ||
        (!facts.largest_gradient && view.info(record).role == Role::bias)) {
      return Expect::nothing;
    }
    if (gradient == nullptr && facts.largest_gradient) return Expect::change_some_time;
    if (gradient != nullptr && gradient->get(Statistic::abs_max) <=
                                   negligible_gradient * facts.largest_gradient.value_or(0)) {
      return Expect::may_rest;
    }
    if (facts.learning_rate_low || facts.converged) return Expect::nothing;
    // Optimizers take turns, and a step without an update only gathers gradients.
    const bool waits =
        facts.optimizers > 1 || (updates_show_ && view.step.update == Update::unseen);
    return waits ? Expect::change_some_time : Expect::change;
  }

  Selection selection_;
  Streaks stalled_;
  Streaks never_moved_;
  bool updates_show_ = false;
  /// By tensor.
  std::vector<Seen> seen_;
};

}  // namespace

RuleSpec unchanged_tensor() {
  return {"unchanged_tensor",
          Severity::warning,
          "A trainable parameter keeps the same bits while it is being trained.",
          "Check that the optimizer has this parameter and that step() is called, that no "
          "detach() cuts it off from the loss, and that its dtype can hold so small an update.",
          Selection::with_parameters({{"num_steps", "10", "saved steps in a row"}}),
          create_rule<UnchangedTensor>};
}

}  // namespace tensortap
