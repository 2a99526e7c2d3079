#include "streaks.hpp"

namespace tensortap {

void Streaks::change(const StepView& view, const Record& record, bool holds, double value,
                     const Step* since) {
  Count& count = counts_[record.tensor];
  Streak& streak = state_of(running_, record);
  if (!holds) {
    streak.start.last_step = view.step.global_step();
    if (streak.length >= needed_ && !to_the_end_) ended_.try_emplace(record.tensor, streak);
  } else if (count.running) {
    ++streak.length;
    streak.last_value = value;
  } else {
    streak = {view.finding(record), value, value, 1, count.observed == 1};
    if (since != nullptr) streak.start.step = *since;
  }
  count.running = holds;
}

const Streak* Streaks::current(const Record& record) const {
  const bool running = record.tensor < counts_.size() && counts_[record.tensor].running;
  return running ? &running_[record.tensor] : nullptr;
}

Verdict Streaks::verdict(const Describe& describe, const std::string& needs) const {
  Verdict verdict{.needs = needs};
  for (uint32_t tensor = 0; tensor < counts_.size(); ++tensor) {
    if (counts_[tensor].observed < least_) continue;
    verdict.needs.clear();
    const Streak* streak = ended_.contains(tensor) ? &ended_.at(tensor) : current({tensor});
    if (streak == nullptr || (streak->length < needed_ && !streak->from_start)) continue;
    Finding& finding = verdict.findings.emplace_back(streak->start);
    finding.provisional = streak->length < needed_;
    describe(*streak, finding);
  }
  return verdict;
}

}  // namespace tensortap
