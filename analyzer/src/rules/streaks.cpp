#include "streaks.hpp"

namespace tensortap {

Streaks::Entry& Streaks::entry(uint32_t tensor) {
  if (entries_.size() <= tensor) entries_.resize(tensor + 1);
  return entries_[tensor];
}

void Streaks::observe(const StepView& view, uint32_t tensor, bool holds, const Streak& here) {
  Entry& seen = entry(tensor);
  if (seen.observed++ == 0) seen.name = view.tensors[tensor].name;
  if (!holds) {
    if (!seen.ended && seen.current.length >= needed_) seen.ended = seen.current;
    seen.current.length = 0;
  } else if (seen.current.length++ == 0) {
    seen.current = {here.start, here.order, here.value, 1};
  }
}

Verdict Streaks::verdict(const Describe& describe, const std::string& needs) const {
  Verdict verdict{.needs = needs};
  for (const Entry& seen : entries_) {
    if (seen.observed < least_) continue;
    verdict.needs.clear();
    const Streak streak = seen.ended.value_or(seen.current);
    if (streak.length >= needed_ || streak.length == seen.observed) {
      verdict.findings.push_back(
          {seen.name, streak.start, streak.order, describe(seen.name, streak)});
    }
  }
  return verdict;
}

}  // namespace tensortap
