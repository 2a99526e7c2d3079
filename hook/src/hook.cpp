#include <tensortap/hook.hpp>

#include <fmt/format.h>

#include <utility>

#include "hook_state.hpp"

namespace tensortap {
namespace {

HookConfig writing_to(const std::filesystem::path& out_dir, HookConfig config) {
  config.out_dir = out_dir;
  return config;
}

}  // namespace

StepScope::StepScope(Hook& hook, Mode mode) : hook_(hook) { hook_.begin_step(mode); }

StepScope::~StepScope() {
  try {
    hook_.end_step(std::uncaught_exceptions() == exceptions_);
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

Hook::Hook(const std::filesystem::path& out_dir, HookConfig config)
    : Hook(writing_to(out_dir, std::move(config))) {}

Hook::Hook(HookConfig config) : state_(std::make_unique<State>(std::move(config))) {
  state_->config.check();
  state_->open();
}

Hook::~Hook() {
  if (state_->forked()) {
    // The threads that its members would wait for do not exist in a child.
    [[maybe_unused]] const State* const abandoned = state_.release();
    return;
  }
  try {
    close_or_discard();
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

std::unique_lock<std::recursive_mutex> Hook::lock() const {
  return state_->forked() ? std::unique_lock<std::recursive_mutex>()
                          : std::unique_lock(state_->mutex);
}

const HookConfig& Hook::config() const { return state_->config; }

HookConfig& Hook::configure() {
  const auto held = lock();
  if (state_->recorder) throw ConfigError("what is saved cannot change after the first step");
  return state_->config;
}

void Hook::resolve_modules(Collection& collection) {
  throw ConfigError(
      fmt::format("collection '{}' names a module, but this hook has no model", collection.name));
}

int64_t Hook::start() {
  const auto held = lock();
  State& state = *state_;
  if (state.recorder || state.forked()) return state.counters[Mode::global];
  std::optional<CapturePlan> plan;
  try {
    HookConfig resolved = state.config;
    for (auto& [name, collection] : resolved.collections) {
      if (!collection.modules.empty()) resolve_modules(collection);
    }
    plan.emplace(std::move(resolved));
  } catch (const std::exception&) {
    state.discard();
    throw;
  }
  for (const std::string& name : plan->unused()) {
    warn(fmt::format("collection '{}' is not saved, because include_collections does not list it",
                     name));
  }
  state.open();
  if (const std::optional<int64_t> first = state.first_step) {
    state.counters[Mode::global] = state.counters[Mode::train] = *first;
    if (state.pipeline)
      state.pipeline->run([&](Writer& writer) { state.counters = writer.rewind(*first); });
  }
  state.recorder = std::make_unique<Recorder>(std::move(*plan), state.config);
  if (state.pipeline) state.recorder->write_to(*state.pipeline);
  return state.counters[Mode::global];
}

void Hook::set_mode(Mode mode) {
  const auto held = lock();
  state_->chosen_mode = mode;
  state_->mode_changed = state_->recorder && mode != state_->recorder->step().mode;
}

void Hook::imply_mode(Mode mode) {
  const auto held = lock();
  state_->implied_mode = mode;
}

std::optional<Mode> Hook::chosen_mode() const {
  const auto held = lock();
  return state_->chosen_mode;
}

Mode Hook::default_mode() const {
  const auto held = lock();
  return state_->chosen_mode.value_or(state_->implied_mode);
}

Mode Hook::mode() const {
  const auto held = lock();
  return state_->in_step ? state_->recorder->step().mode : default_mode();
}

void Hook::linger() {
  const auto held = lock();
  state_->lingering = true;
}

void Hook::set_step(int64_t step) {
  const auto held = lock();
  if (step < 0 || step >= int64_t{1} << 60)
    throw ConfigError(fmt::format("there is no step {}", step));
  if (state_->recorder) throw ConfigError("set_step must come before the first step");
  state_->first_step = step;
}

void Hook::record_waiting_values() {
  for (const auto& entry : std::exchange(state_->waiting, {})) {
    guard(entry.first.info.name, [&] { state_->record(entry.first, entry.second.view()); });
  }
}

void Hook::begin_step(Mode mode) {
  const auto held = lock();
  State& state = *state_;
  if (!state.active()) return;
  if (state.in_step) throw Error("a step has begun inside another; end the first one's scope");
  if (!state.recorder) start();
  state.lingering = state.mode_changed = false;
  state.in_step = true;
  state.step_start = std::chrono::steady_clock::now();
  state.loss_scale.begin_step();
  state.recorder->begin({.counters = state.counters, .start_time = time_now(), .mode = mode});
  record_waiting_values();
  if (!due_roles().empty()) guard("the model", [&] { step_began(); });
}

void Hook::end_step(bool complete) {
  const auto held = lock();
  State& state = *state_;
  if (!state.recording()) return;
  if (!due_roles().empty()) guard("the model", [&] { step_ending(); });
  const Number scale = state.loss_scale.value();
  if (due_roles().has(Role::loss_scale) && (!scale.known() || scale.get() != 0)) {
    const TensorId id = declare({"optimizer/loss_scale", Role::loss_scale});
    if (state.recorder->request(id, false).due) state.recorder->add_number(id, scale, {}, 0, true);
  }
  Step& step = state.recorder->step();
  step.complete = complete ? 1 : 0;
  step.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - state.step_start).count();
  // A worker with nothing to save still shows the reader that it has come this far.
  guard("a step", [&] { state.recorder->send(!state.config.leads() && !due_roles().empty()); });
  state.counters = state.counters.after(step.mode);
  state.in_step = false;
}

bool Hook::in_step() const {
  const auto held = lock();
  return state_->recording();
}

void Hook::require_step(std::string_view call) const {
  const auto held = lock();
  if (state_->active() && !state_->in_step) {
    throw Error(fmt::format(
        "{} was called outside a step; keep the scope: auto step = hook.step(mode);", call));
  }
}

Roles Hook::due_roles() const {
  const auto held = lock();
  return state_->recording() ? state_->recorder->plan().due_roles() : Roles();
}

bool Hook::should_stop() {
  const auto held = lock();
  return !state_->forked() && state_->stop_watcher.should_stop(state_->counters);
}

std::filesystem::path Hook::dump() {
  const auto held = lock();
  if (state_->config.flight_recorder.empty())
    throw ConfigError("the flight recorder is off; list collections in flight_recorder");
  if (!state_->active()) throw Error("dump() must come before the hook is closed");
  if (!state_->recorder) throw Error("the flight recorder holds no step yet");
  return state_->recorder->dump();
}

void Hook::flush() {
  const auto held = lock();
  if (state_->active() && state_->pipeline) state_->pipeline->run(&Writer::flush);
}

bool Hook::close() {
  const auto held = lock();
  State& state = *state_;
  if (!state.active()) return state.intact;
  end_step(false);
  if (!state.recorder) {
    state.closed = true;  // It stays so if the configuration turns out to be bad.
    start();
    state.closed = false;
    if (!state.waiting.empty()) const StepScope only_step = step();
  }
  // No step will follow, so what waits for one goes to the last.
  record_waiting_values();
  state.recorder->finish();
  state.closed = true;
  if (!state.pipeline) return true;
  std::string failure;
  state.pipeline->run([&](Writer& writer) {
    for (const auto& [text, note] : state.reported) {
      if (note.last_step > note.counters[Mode::global]) writer.note(note);
    }
    failure = writer.close(state.counters);
  });
  state.pipeline.reset();
  state.intact = failure.empty();
  if (!state.intact)
    warn(fmt::format("the trial in {} is not whole: {}", state.config.out_dir.string(), failure));
  return state.intact;
}

void Hook::close_or_discard() {
  const auto held = lock();
  if (state_->active() && !state_->recorder && state_->waiting.empty()) {
    state_->discard();
    state_->closed = true;
  }
  close();
}

void Hook::observe(ModuleState state) {
  const auto held = lock();
  if (state_->recording()) state_->recorder->step().module_state = state;
}

void Hook::observe(Update update) {
  const auto held = lock();
  if (state_->recording()) state_->recorder->step().update = update;
}

void Hook::report(Note::Kind kind, const std::string& text) {
  const auto held = lock();
  State& state = *state_;
  if (!state.active()) return;
  const Note note{kind, text, mode(), state.counters, state.counters[Mode::global]};
  const auto [known, added] = state.reported.try_emplace(text, note);
  if (kind == Note::Kind::gap) known->second.last_step = note.last_step;
  if (!added) return;
  if (kind == Note::Kind::gap) warn(text + "; training goes on");
  if (state.pipeline) state.pipeline->send([note](Writer& writer) { writer.note(note); });
}

void Hook::report_failure(std::string_view what, const std::exception& error) {
  const std::string_view message = error.what();  // LibTorch's go on to a backtrace.
  report(Note::Kind::gap,
         fmt::format("could not capture {}: {}", what, message.substr(0, message.find('\n'))));
}

}  // namespace tensortap
