#pragma once

#include <tensortap/hook_config.hpp>

struct Options {
  tensortap::HookConfig hook;
  std::filesystem::path data;
  std::string device = "cpu";
  std::vector<std::string> phases{"train", "eval", "predict"};
  int epochs = 5;
  int64_t batch_size = 64;
  double learning_rate = 1e-3;
  uint64_t seed = 0;
  /// A mistake to make on purpose, and the training step at which to make it.
  std::string fault = "none";
  int64_t fault_step = 100;
};

/// Returns nothing if it has printed the help. Throws for a bad flag.
std::optional<Options> parse_options(int argc, char** argv);
