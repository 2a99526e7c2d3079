#include <tensortap/save_config.hpp>

#include <fmt/format.h>

#include <cctype>

#include <tensortap/error.hpp>

namespace tensortap {
namespace {

constexpr std::array<std::string_view, 4> mode_names{"GLOBAL", "TRAIN", "EVAL", "PREDICT"};

void check_at_least(std::string_view field, int64_t value, int64_t least) {
  if (value < least) {
    throw ConfigError(fmt::format("{} must be at least {}, not {}", field, least, value));
  }
}

}  // namespace

std::string_view to_string(Mode mode) { return mode_names.at(static_cast<size_t>(mode)); }

Mode parse_mode(std::string_view name) {
  std::string upper(name);
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return parse_enum<Mode>("mode", upper, mode_names);
}

bool SaveConfigMode::due(int64_t step) const {
  if (step >= start_step && (!end_step || step < *end_step) && step % save_interval == 0)
    return true;
  return std::ranges::find(save_steps, step) != save_steps.end();
}

void SaveConfigMode::check() const {
  check_at_least("save_interval", save_interval, 1);
  check_at_least("start_step", start_step, 0);
  check_at_least("end_step", end_step.value_or(0), 0);
  for (const int64_t step : save_steps) check_at_least("each of save_steps", step, 0);
}

std::optional<SaveConfigMode> SaveConfig::for_mode(Mode mode, SaveConfigMode base) const {
  if (const auto own = mode_save_configs.find(mode); own != mode_save_configs.end()) {
    return own->second;
  }
  if (!save_interval && !start_step && !end_step && save_steps.empty()) return std::nullopt;
  base.save_interval = save_interval.value_or(base.save_interval);
  base.start_step = start_step.value_or(base.start_step);
  if (end_step) base.end_step = end_step;
  if (!save_steps.empty() || end_step == 0) base.save_steps = save_steps;
  return base;
}

}  // namespace tensortap
