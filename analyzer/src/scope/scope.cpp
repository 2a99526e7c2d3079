#include <tensortap/scope.hpp>

#include <fmt/format.h>

#include <charconv>

#include <tensortap/text.hpp>

namespace tensortap {

std::vector<std::string> Scope::workers(const Trial& trial) const {
  std::vector<std::string> all = trial.workers();
  if (worker.empty()) return all;
  if (std::ranges::count(all, worker) == 0)
    throw InvalidWorker(unknown_name("worker", worker, all));
  return {worker};
}

std::vector<bool> Scope::tensors(const Trial& trial) const {
  for (const std::string& name : collections)
    trial.tensor_names({.collection = name});  // Checks it.
  const std::vector<std::string> names = trial.tensor_names({.regex = regex});
  std::vector<bool> chosen;
  for (const TensorInfo& info : trial.tensors()) {
    const bool member =
        std::ranges::find_first_of(info.collections, collections) != info.collections.end();
    chosen.push_back((member || collections.empty()) &&
                     std::ranges::binary_search(names, info.name));
  }
  return chosen;
}

std::string Scope::missing_data(const Trial& trial) const {
  for (const std::string& missing : trial.missing_workers()) {
    if (worker.empty() || worker == missing)
      return fmt::format("{} lacks {}, which was part of the job", trial.path().string(), missing);
  }
  for (const Note& note : trial.notes()) {
    if (note.kind != Note::Kind::gap || (!worker.empty() && note.worker != worker)) continue;
    // A gap names only its first step's mode, so any of its other steps may be of this one.
    const Step first{.counters = note.counters, .mode = note.mode};
    const int64_t others = note.last_step - first.global_step();
    const bool reaches = others > 0 ? first.counters[mode] + others >= steps.begin : has(first);
    if (reaches && !ends_before(first)) {
      return fmt::format("{} has a gap at {}: {}", trial.path().string(),
                         describe_place(first, note.worker), note.text);
    }
  }
  return {};
}

StepRange parse_step_range(std::string_view text) {
  const auto wrong = [&] {
    return ConfigError(
        fmt::format("'{}' is no range of steps; write A:B for A up to but without B", text));
  };
  const auto number = [&](std::string_view digits, int64_t value) {
    digits = trimmed(digits);
    if (digits.empty()) return value;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size() || value < 0) throw wrong();
    return value;
  };
  const size_t colon = text.find(':');
  StepRange range;
  if (colon == std::string_view::npos) {
    range.begin = number(text, range.end);
    if (range.begin < range.end) range.end = range.begin + 1;
  } else {
    range = {number(text.substr(0, colon), 0), number(text.substr(colon + 1), range.end)};
  }
  if (range.begin >= range.end) throw wrong();
  return range;
}

std::string describe_place(const Step& step, std::string_view worker) {
  return fmt::format("{} step {}{}{}", to_string(step.mode), step.mode_step(),
                     worker.empty() ? "" : " on ", worker);
}

}  // namespace tensortap
