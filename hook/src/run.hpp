#pragma once

#include <shared_mutex>

#include "steps/step_saver.hpp"
#include "steps/stop_watcher.hpp"
#include "steps/user_values.hpp"

namespace tensortap {

/// All that lies behind a Hook and its Port, and its life from the configuration to closing.
class Run {
 public:
  using Lock = std::unique_lock<std::recursive_mutex>;

  explicit Run(HookConfig given);

  /// Holds the lock, unless the run is closed or this is a forked child. Callers then do nothing.
  Lock lock() { return forked() ? Lock() : unless_closed(Lock(mutex_)); }
  /// The same for an event that may begin the first step. It starts the run, in a forked rank too.
  Lock lock_and_start();
  bool forked() const;
  /// See Port::set_rank.
  void set_rank(int rank, int size);

  /// Hands the user's scalar or tensor to `values`, on a worker that saves those.
  void save(UserValue value, const TensorView& tensor);
  /// See Port::state_ending.
  void state_ending(Fact fact);
  bool should_stop();
  void flush(const std::function<void()>& waiting);
  bool close(bool complete, bool keep_empty, const std::function<void()>& waiting);

  HookConfig config;
  Output output;
  StepMachine steps;
  LossScale loss_scale;
  /// There from the first step on.
  std::shared_ptr<Recorder> recorder;
  std::shared_ptr<Adapter> adapter;
  /// What `set_step` said.
  std::optional<int64_t> first_step;

 private:
  Lock unless_closed(Lock held) const { return closed_ ? Lock() : std::move(held); }
  /// In a forked child that has become a rank, takes over a run that has not begun.
  void adopt();
  void settle_rank();
  void start();
  /// Whether this process has taken no step, and ranks that it forked have written the trial.
  bool left_to_children();

  std::recursive_mutex mutex_;
  /// Keeps `close` from ending the pipeline while `flush` waits for it.
  std::shared_mutex output_mutex_;
  int forks_;
  int children_before_;
  bool closed_ = false;
  bool intact_ = true;
  /// The rank that the framework gave, and how many forks had happened by then.
  struct FrameworkRank {
    int rank;
    int size;
    int forks;
  };
  std::optional<FrameworkRank> framework_rank_;
  UserValues values_;
  StopWatcher stop_watcher_;
  std::unique_ptr<StepSaver> saver_;
};

}  // namespace tensortap
