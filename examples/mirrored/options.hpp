#pragma once

#include <tensortap/hook_config.hpp>

struct Options {
  tensortap::HookConfig hook;
  std::filesystem::path data;
  /// 0 means one for each GPU, or two on the CPU.
  int replicas = 0;
  std::vector<std::string> phases{"train", "eval", "predict"};
  /// Training steps in each train phase.
  int64_t steps = 100;
  /// For each replica.
  int64_t batch_size = 64;
};

/// Returns nothing if it has printed the help. Throws for a bad flag.
std::optional<Options> parse_options(int argc, char** argv);
