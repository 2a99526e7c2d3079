// Finds this process's place in a job from what its launcher put in the environment.

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <cstdlib>

#include <tensortap/hook_config.hpp>

namespace tensortap {
namespace {

/// In order of precedence. Slurm's come after them all, since torchrun or mpirun may run under it.
constexpr std::array<std::pair<const char*, const char*>, 4> rank_and_size_variables{{
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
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

bool take_rank(HookConfig& config, const char* rank_variable, const char* size_variable) {
  // Some launchers set RANK to -1 for a process that is on its own.
  const std::optional<int> size = number_in(size_variable);
  const int rank = size ? number_in(rank_variable).value_or(-1) : -1;
  if (size && rank >= 0) config.set_rank(rank, *size);
  return rank >= 0;
}

}  // namespace

bool launcher_gave_rank() {
  return std::ranges::any_of(rank_and_size_variables, [](const auto& variables) {
    const char* rank = std::getenv(variables.first);
    return rank != nullptr && std::isdigit(*rank) != 0 && std::getenv(variables.second) != nullptr;
  });
}

bool launcher_restarted() {
  return number_in("TORCHELASTIC_RESTART_COUNT") > 0 || number_in("SLURM_RESTART_COUNT") > 0;
}

void HookConfig::set_rank(int rank, int size) {
  if (rank < 0 || rank >= size)
    throw ConfigError(fmt::format("there is no rank {} among {} workers", rank, size));
  worker = fmt::format("worker_{}", rank);
  world_size = size;
}

void HookConfig::find_rank() {
  if (!worker.empty()) return;
  for (const auto& [rank_variable, size_variable] : rank_and_size_variables) {
    if (take_rank(*this, rank_variable, size_variable)) return;
  }
  may_be_alone = take_rank(*this, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS") && world_size > 1;
  if (worker.empty()) set_rank(0, 1);
}

}  // namespace tensortap
