#include "write/thinning.hpp"

namespace tensortap {
namespace {

/// While the share of the room that is left falls from `begin` to `end`, the interval between saved
/// steps doubles `doublings` times. After that nothing is saved.
struct Stage {
  static constexpr int doublings = 16;
  double begin;
  double end;

  /// 0 means never.
  int64_t interval(double share_left) const {
    if (share_left > begin) return 1;
    if (share_left <= end) return 0;
    return int64_t{2} << static_cast<int>(doublings * (begin - share_left) / (begin - end));
  }
};

constexpr Stage other_tensors{1.0 / 3, 1.0 / 16};
constexpr Stage losses{1.0 / 16, 0};

/// A tensor that is never finite, such as a mask, stops counting after this many steps.
constexpr int whole_steps_for_a_tensor = 2;
/// After this many, only a loss can have a step saved whole.
constexpr int most_whole_steps = 8;

}  // namespace

bool Thinning::begins_at(double share_left) { return share_left <= other_tensors.begin; }

Thinning::History& Thinning::history(uint32_t tensor) {
  tensors_.resize(std::max<size_t>(tensors_.size(), tensor + 1));
  return tensors_[tensor];
}

bool Thinning::shows_a_new_fault(const StepBatch& batch,
                                 const std::function<Role(uint32_t)>& role_of) {
  std::set<uint32_t> faulty;
  for (const Record& record : batch.records) {
    if (record.stats.all_finite()) continue;
    const Role role = role_of(record.tensor);
    // Under a loss scale, gradients overflow by design and the update is skipped.
    if (gradient_roles.has(role) && batch.step.update == Update::skipped) continue;
    if (history(record.tensor).non_finite_steps < whole_steps_for_a_tensor &&
        (role == Role::loss || whole_steps_ < most_whole_steps)) {
      faulty.insert(record.tensor);
    }
  }
  for (const uint32_t tensor : faulty) ++history(tensor).non_finite_steps;
  return !faulty.empty();
}

std::vector<bool> Thinning::choose(const StepBatch& batch, double share_left,
                                   const std::function<Role(uint32_t)>& role_of) {
  const Step& step = batch.step;
  if (whole_step_ != step.global_step() && shows_a_new_fault(batch, role_of)) {
    whole_step_ = step.global_step();
    ++whole_steps_;
  }
  std::vector<bool> kept;
  kept.reserve(batch.records.size());
  for (const Record& record : batch.records) {
    History& saved = history(record.tensor);
    std::optional<int64_t>& last = saved.mode_steps.at(static_cast<size_t>(step.mode));
    const int64_t interval =
        (role_of(record.tensor) == Role::loss ? losses : other_tensors).interval(share_left);
    // The first step of each interval is saved, so ranks mostly agree and any schedule gets its
    // turn.
    const bool due = interval > 0 && (!last || *last / interval != step.mode_step() / interval);
    kept.push_back(due || step.global_step() == whole_step_ ||
                   step.global_step() == saved.global_step);
    if (!kept.back()) continue;
    saved.global_step = step.global_step();
    last = step.mode_step();
  }
  return kept;
}

bool Thinning::keeps(const Fact& fact, double share_left) {
  return losses.interval(share_left) == 1 || fact_kinds_.insert(fact.kind).second;
}

}  // namespace tensortap
