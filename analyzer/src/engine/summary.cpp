#include <tensortap/summary.hpp>

#include <fmt/ranges.h>

namespace tensortap {

std::map<Mode, size_t> steps_by_mode(const Trial& trial) {
  std::map<Mode, size_t> counts;
  for (const Mode mode : trial.modes()) counts[mode] = trial.steps(mode, true).size();
  for (const int64_t step : trial.steps(Mode::global, true)) {
    if (trial.step(step).mode == Mode::global) ++counts[Mode::global];
  }
  return counts;
}

std::string summary_of(const Trial& trial) {
  std::vector<std::string> steps;
  for (const auto& [mode, count] : steps_by_mode(trial))
    steps.push_back(fmt::format("{} {}", count, to_string(mode)));
  if (steps.empty()) steps = {"no"};
  const size_t workers = trial.workers().size();
  return fmt::format("{}: {}; {} steps; {} tensors{}", trial.path().string(),
                     to_string(trial.state()), fmt::join(steps, ", "), trial.tensors().size(),
                     workers > 1 ? fmt::format("; {} workers", workers) : "");
}

}  // namespace tensortap
