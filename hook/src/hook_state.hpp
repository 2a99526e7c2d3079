#pragma once

#include <chrono>

#include "loss_scale.hpp"
#include "recorder.hpp"
#include "stop_watcher.hpp"

namespace tensortap {

/// A scalar or tensor that the user hands over.
struct UserValue {
  TensorInfo info;
  double timestamp = 0;
  /// Set for a scalar.
  std::optional<Number> number{};
};

/// A number that is different in a forked child.
int forks_so_far();

/// In seconds since the Unix epoch.
double time_now();

struct Hook::State {
  static HookConfig ranked(HookConfig config) {
    config.find_rank();
    return config;
  }

  explicit State(HookConfig given) : config(ranked(std::move(given))) {}

  bool forked() const { return forks != forks_so_far(); }
  bool active() const { return !forked() && !closed; }
  bool recording() const { return active() && in_step; }

  /// Creates the trial's folder, unless this worker writes nothing.
  void open();
  /// Creates it in any case, since every piece of a sharded tensor is needed.
  void open_for_shards();
  /// Removes it again.
  void discard();
  /// Records the value now, or keeps a copy for the next step.
  void save(UserValue value, const TensorView& tensor);
  void record(const UserValue& value, const TensorView& tensor);

  HookConfig config;
  int forks = forks_so_far();
  mutable std::recursive_mutex mutex;
  std::unique_ptr<Pipeline> pipeline;
  /// There from the first step on.
  std::unique_ptr<Recorder> recorder;

  std::optional<Mode> chosen_mode;
  Mode implied_mode = Mode::global;
  /// `set_mode` has named another mode than the last step's.
  bool mode_changed = false;
  StepCounters counters;
  std::optional<int64_t> first_step;
  bool in_step = false;
  bool lingering = false;
  bool closed = false;
  bool intact = true;
  std::chrono::steady_clock::time_point step_start;
  LossScale loss_scale;
  StopWatcher stop_watcher{config.out_dir, config.world_size == 1};

  /// Values that wait for the next step, and the names that were first used before any step.
  std::vector<std::pair<UserValue, Array>> waiting;
  std::set<std::string> leading_names;
  /// By text. A gap that has come again is written once more on closing, with its last step.
  std::map<std::string, Note> reported;
};

}  // namespace tensortap
