// Finds this process's place in a job from what its launcher put in the environment.

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>

#include <tensortap/hook_config.hpp>

namespace tensortap {
namespace {

/// In order of precedence, since torchrun or mpirun may itself run under Slurm.
constexpr std::array<std::pair<const char*, const char*>, 5> rank_and_size_variables{{
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
}};

std::optional<int> number_in(const char* variable) {
  const char* found = std::getenv(variable);
  const std::string_view text = found != nullptr ? found : "";
  if (text.empty()) return std::nullopt;
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) {
    throw ConfigError(
        fmt::format("the variable {} must be a whole number, not '{}'", variable, text));
  }
  return number;
}

}  // namespace

void HookConfig::set_rank(int rank, int size) {
  if (rank < 0 || rank >= size)
    throw ConfigError(fmt::format("there is no rank {} among {} workers", rank, size));
  worker = fmt::format("worker_{}", rank);
  world_size = size;
}

void HookConfig::find_rank() {
  if (!worker.empty()) return;
  for (const auto& [rank_variable, size_variable] : rank_and_size_variables) {
    // Some launchers set RANK to -1 for a process that is on its own.
    const std::optional<int> size = number_in(size_variable);
    const int rank = size ? number_in(rank_variable).value_or(-1) : -1;
    if (size && rank >= 0) return set_rank(rank, *size);
  }
  set_rank(0, 1);
}

}  // namespace tensortap
