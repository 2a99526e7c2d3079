#include "excuses.hpp"

namespace tensortap {

bool Excuses::accept(const StepView& view, const Record& record, Reason reason) {
  if (reason == nullptr) return false;
  std::vector<Reason>& used = state_of(by_tensor_, record);
  if (std::ranges::count(used, reason) == 0) {
    used.push_back(reason);
    all_.push_back({view.info(record).name, view.step, reason, view.worker});
  }
  return true;
}

Rate rate_of(const StepView& view, const Record& parameter) {
  const auto rates = view.of(Role::learning_rate);
  const auto is_low = [&](const Record& rate) { return view.state(rate).low; };
  if (rates.empty() || (!view.run.optimizers_take_turns && std::ranges::none_of(rates, is_low)))
    return Rate::ordinary;
  // Trials of formats 1 and 2 name a parameter's optimizer but not its group, and Keras neither.
  const TensorInfo& info = view.info(parameter);
  if (info.source.empty() && view.run.optimizers_named) return Rate::ordinary;
  Rate found = Rate::another_optimizers_turn;
  for (const Record& rate : rates) {
    const bool own = info.learning_rate.empty()
                         ? info.source.empty() || view.info(rate).source == info.source
                         : view.info(rate).name == info.learning_rate;
    if (own && found != Rate::low) found = is_low(rate) ? Rate::low : Rate::ordinary;
  }
  return found;
}

Reason why_it_need_not_fall(const StepView& view, const Record& loss) {
  if (view.state(loss).is_signed) return excused::signed_loss;
  if (view.run.moving_target) return excused::moving_target;
  return view.run.optimizers_take_turns ? excused::adversary : nullptr;
}

}  // namespace tensortap
