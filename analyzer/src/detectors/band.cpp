#include "band.hpp"

namespace tensortap {

void Band::change(const StepView& view, const Record& record, double value, bool outside,
                  const Step* since) {
  History& history = histories_[record.tensor];
  Streak& streak = running_[record.tensor];
  if (!outside) {
    streak.start.last_step = view.step.global_step();
    if (streak.length >= terms_.steps && !terms_.to_the_end)
      ended_.try_emplace(record.tensor, streak);
  } else if (history.outside) {
    ++streak.length;
    streak.last_value = value;
  } else {
    streak = {view.finding(record), record.tensor, value, value, 1, history.values == 1};
    if (since != nullptr) streak.start.step = *since;
  }
  history.outside = outside;
}

const Streak* Band::current(uint32_t tensor) const {
  return tensor < histories_.size() && histories_[tensor].outside ? &running_.at(tensor) : nullptr;
}

Verdict Band::verdict(const Describe& describe, const std::string& needs) const {
  Verdict verdict{.needs = needs};
  for (uint32_t tensor = 0; tensor < histories_.size(); ++tensor) {
    if (histories_[tensor].values < std::min(terms_.fewest_steps, terms_.steps)) continue;
    verdict.needs.clear();
    const Streak* streak = ended_.contains(tensor) ? &ended_.at(tensor) : current(tensor);
    if (streak == nullptr || (streak->length < terms_.steps && !streak->from_start)) continue;
    Finding finding = streak->start;
    finding.provisional = streak->length < terms_.steps;
    describe(*streak, finding);
    if (!finding.message.empty()) verdict.findings.push_back(std::move(finding));
  }
  return verdict;
}

void BandRule::observe(const StepView& view) {
  if (!judges(view)) return;
  for (const Record& record : tensors_.of(view)) {
    if (!has_statistics(record)) continue;
    const auto [value, present] = measure(view, record);
    if (!present) continue;
    const bool excused = !band_.contains(value) && !tensors_.is_users() &&
                         excuses_.accept(view, record, excuse(view, record, value));
    band_.add(view, record, value, excused);
  }
}

Verdict BandRule::verdict() const {
  Verdict verdict =
      band_.verdict(std::bind_front(&BandRule::describe, this), tensors_.needs(needs_));
  verdict.excuses = excuses_.all();
  return verdict;
}

bool BandRule::model_has(Activation activation) const {
  return std::ranges::count(trial_->tensors(), activation, &TensorInfo::activation) > 0;
}

}  // namespace tensortap
