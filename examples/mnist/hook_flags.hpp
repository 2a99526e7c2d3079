#pragma once

#include <CLI/CLI.hpp>

#include <tensortap/hook_config.hpp>

/// The hook's flags. They are applied on top of a JSON configuration, if there is one.
struct HookFlags {
  std::string default_out_dir;
  std::string out_dir{};
  std::string config{};
  bool save_all = false;
  std::vector<std::string> collections{};
  std::optional<int64_t> interval{};
  std::vector<std::string> reductions{};

  void add_to(CLI::App& app) {
    app.add_option("--out-dir", out_dir, "The trial directory [" + default_out_dir + "]");
    app.add_option("--config", config, "A JSON configuration for the hook");
    app.add_flag("--save-all", save_all, "Save every tensor");
    app.add_option("--collections", collections, "What to save [health]")->delimiter(',');
    app.add_option("--save-interval", interval, "Steps between saves [500, and 1 for health]");
    app.add_option("--reductions", reductions,
                   "Save these, such as mean,abs_max,l2, and no elements")
        ->delimiter(',');
  }

  tensortap::HookConfig to_config() const {
    tensortap::HookConfig hook;
    if (!config.empty()) hook = tensortap::HookConfig::from_json_file(config);
    if (!out_dir.empty()) hook.out_dir = out_dir;
    if (hook.out_dir.empty()) hook.out_dir = default_out_dir;
    hook.save_all |= save_all;
    hook.include_collections.insert(hook.include_collections.end(), collections.begin(),
                                    collections.end());
    if (interval) {
      hook.save_config.save_interval = interval;
      for (auto& [mode, schedule] : hook.save_config.mode_save_configs)
        schedule.save_interval = *interval;
    }
    if (!reductions.empty())
      hook.reduction_config = tensortap::ReductionConfig::from_names(reductions);
    return hook;
  }
};

/// Returns false if it has printed the help. Throws for a bad flag.
inline bool parse(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return false;
  }
}
