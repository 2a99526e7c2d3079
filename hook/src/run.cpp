#include "run.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <atomic>

#include <tensortap/trial.hpp>

#include "pipeline/program_end.hpp"

namespace tensortap {
namespace {

/// What this process knows of its ancestry.
struct Forks {
  /// How many forks lie between it and the program's first process, and how many it has made.
  std::atomic<int> count = 0;
  std::atomic<int> children = 0;
  /// Whether a launcher's variables gave a rank at the last fork. Then the child is a helper of
  /// that rank, such as a data loader's worker.
  bool parent_had_rank = false;
};

Forks& forks() {
  static Forks known;
  [[maybe_unused]] static const int registered = pthread_atfork(
      nullptr, [] { ++known.children; },
      [] {
        ++known.count;
        known.parent_had_rank = launcher_gave_rank();
      });
  return known;
}

HookConfig checked(HookConfig config) {
  config.check();
  config.out_dir = expand_user(config.out_dir);
  config.resume |= launcher_restarted();
  return config;
}

}  // namespace

Run::Run(HookConfig given)
    : config(checked(std::move(given))),
      output(config),
      forks_(forks().count),
      children_before_(forks().children),
      stop_watcher_(config.out_dir) {
  steps.on_begin = [this] {
    if (values_.waiting()) values_.record_waiting(*recorder, output);
  };
  // A side writer has no rank to wait for, and its trial can be opened at once.
  if (!config.worker.empty() && !is_ranked(config.worker)) output.open();
}

bool Run::forked() const { return forks_ != forks().count.load(std::memory_order_relaxed); }

void Run::set_rank(int rank, int size) { framework_rank_ = {rank, size, forks().count}; }

void Run::adopt() {
  if (recorder || output.pipeline() != nullptr) return;
  const bool from_framework = framework_rank_ && framework_rank_->forks == forks().count;
  if (from_framework || (launcher_gave_rank() && !forks().parent_had_rank)) forks_ = forks().count;
}

Run::Lock Run::lock_and_start() {
  program_end::wait_if_signalled();
  if (forked()) adopt();
  Lock held = lock();
  if (held && !recorder) start();
  return held;
}

void Run::settle_rank() {
  if (framework_rank_ && config.worker.empty())
    config.set_rank(framework_rank_->rank, framework_rank_->size);
  config.find_rank();
}

void Run::start() {
  std::optional<CapturePlan> plan;
  try {
    settle_rank();
    HookConfig resolved = config;
    for (auto& [name, collection] : resolved.collections) {
      if (collection.modules.empty()) continue;
      if (adapter == nullptr)
        throw ConfigError(
            fmt::format("collection '{}' names a module, but this hook has no model", name));
      adapter->resolve_modules(collection);
    }
    plan.emplace(std::move(resolved));
    output.open();
  } catch (const std::exception&) {
    output.discard();
    throw;
  }
  for (const std::string& name : plan->unused()) {
    warn(fmt::format("collection '{}' is not saved, because include_collections does not list it",
                     name));
  }
  output.describe(plan->saved());
  recorder = std::make_unique<Recorder>(std::move(*plan), config, output, loss_scale);
  steps.start(*recorder, output, output.first_counters(first_step), !config.leads());
  if (!config.dry_run) {
    saver_ =
        std::make_unique<StepSaver>(StepSaver::Parts{mutex_, steps, *recorder, output, adapter});
  }
}

bool Run::left_to_children() {
  return forks().children != children_before_ && output.pipeline() == nullptr &&
         exists(config.out_dir / "worker_0");
}

void Run::save(UserValue value, const TensorView& tensor) {
  if (recorder && !config.leads() && config.include_workers == IncludeWorkers::one) return;
  values_.save(std::move(value), tensor, steps, recorder.get());
}

void Run::state_ending(Fact fact) {
  if (steps.serial() > 0 && !steps.is_open() && recorder->step().complete == 0)
    output.move_to(recorder->step().mode, recorder->step().counters);
  output.state(std::move(fact));
}

bool Run::should_stop() {
  if (forked()) return false;
  const Lock held(mutex_);
  if (config.worker.empty())
    return stop_watcher_.should_stop({}, !framework_rank_ && !launcher_gave_rank());
  StepCounters counters = steps.counters();
  if (steps.has_updated()) counters = counters.after(recorder->step().mode);
  return stop_watcher_.should_stop(counters, config.world_size == 1);
}

void Run::flush(const std::function<void()>& waiting) {
  Lock held = lock();
  if (!held) return;
  if (!recorder) {
    settle_rank();
    output.open();
  }
  if (steps.has_updated()) steps.save_open_step();
  held.unlock();
  // `waiting` may need Python's lock, so it must not run under the hook's.
  const std::shared_lock in_use(output_mutex_);
  output.flush(waiting);
}

bool Run::close(bool complete, bool keep_empty, const std::function<void()>& waiting) {
  Lock held = lock();
  if (!held) return intact_;
  closed_ = true;
  if (!recorder && ((!keep_empty && !values_.waiting()) || left_to_children())) {
    output.discard();
    return true;
  }
  if (!recorder) start();
  if (output.pipeline() != nullptr) output.pipeline()->lift_limit();
  const bool only_values = steps.serial() == 0 && values_.waiting();
  if (only_values) steps.scope_began({});
  steps.end(only_values || (complete && !steps.in_scope()));
  // No step will follow, so what waits for one goes to the last.
  values_.record_waiting(*recorder, output);
  recorder->send_additions();
  held.unlock();
  // The saver must go before the pipeline, but a signal should still wait for the trial's end.
  const program_end::Delay delay;
  saver_.reset();

  const std::unique_lock only_user(output_mutex_);
  const auto let_go = [&] {
    if (output.pipeline() != nullptr && output.pipeline()->gave_up()) {
      never_destroy(recorder);
    } else {
      recorder->release();
    }
    output.release();
  };
  std::string failure;
  try {
    failure = output.close(steps.counters(), waiting);
  } catch (...) {
    intact_ = false;
    let_go();
    throw;
  }
  let_go();
  intact_ = failure.empty();
  if (!intact_)
    warn(fmt::format("the trial in {} is not whole: {}", config.out_dir.string(), failure));
  return intact_;
}

}  // namespace tensortap
