#include <tensortap/hook_config.hpp>

#include <fmt/format.h>

namespace tensortap {
namespace {

constexpr size_t least_buffer_bytes = size_t{1} << 20;

void check_settings(const SaveConfig& save, const std::optional<ReductionConfig>& reduction) {
  for (const Mode mode : all_modes) save.for_mode(mode).value_or(SaveConfigMode()).check();
  if (reduction) reduction->requested();
}

}  // namespace

IncludeWorkers parse_include_workers(std::string_view name) {
  if (name == "one") return IncludeWorkers::one;
  if (name == "all") return IncludeWorkers::all;
  throw ConfigError(unknown_name("value of include_workers", name, {"one", "all"}));
}

Collection& HookConfig::get_collection(const std::string& name) {
  return collections.try_emplace(name, Collection{name}).first->second;
}

void HookConfig::check() const {
  check_settings(save_config, reduction_config);
  for (const std::string& pattern : include_regex) Collection().include(pattern);
  for (const auto& [name, collection] : collections) {
    try {
      check_settings(collection.save_config, collection.reduction_config);
    } catch (const ConfigError& error) {
      throw ConfigError(fmt::format("collection '{}': {}", name, error.what()));
    }
  }
  if (!worker.empty() && !Pattern(R"(\A[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}\z)").matches(worker)) {
    throw ConfigError(fmt::format(
        "the worker name '{}' names a folder; use at most 100 letters, digits, '_', '.' and '-'",
        worker));
  }
  if (flight_recorder_steps < 1) {
    throw ConfigError(
        fmt::format("flight_recorder_steps must be at least 1, not {}", flight_recorder_steps));
  }
  if (max_buffer_bytes < least_buffer_bytes) {
    throw ConfigError(fmt::format("max_buffer_bytes must be at least {}, not {}",
                                  least_buffer_bytes, max_buffer_bytes));
  }
}

}  // namespace tensortap
