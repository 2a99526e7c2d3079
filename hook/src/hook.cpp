#include <tensortap/hook.hpp>

#include <fmt/format.h>

#include "pipeline/program_end.hpp"
#include "run.hpp"

namespace tensortap {
namespace {

HookConfig writing_to(const std::filesystem::path& out_dir, HookConfig config) {
  config.out_dir = out_dir;
  return config;
}

/// Closes the run, and says so in the trial if an exception is what ends it.
bool finish(Run& run, bool keep_empty) {
  const bool failed = std::uncaught_exceptions() > 0 || std::current_exception();
  if (const auto held = run.lock(); held && failed && run.recorder) {
    Fact fact = program_end::describe(std::current_exception());
    if (run.adapter != nullptr) run.adapter->add_failed_layer(fact);
    run.state_ending(std::move(fact));
  }
  return run.close(!failed, keep_empty, {});
}

}  // namespace

StepScope::StepScope(Hook& hook, Mode mode) : port_(hook.port()) { port_.scope_began(mode); }

StepScope::~StepScope() {
  try {
    port_.scope_ended(std::uncaught_exceptions() == exceptions_);
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

Hook::Hook(const std::filesystem::path& out_dir, HookConfig config)
    : Hook(writing_to(out_dir, std::move(config))) {}

Hook::Hook(HookConfig config)
    : run_(std::make_unique<Run>(std::move(config))), port_(std::make_unique<Port>(*run_)) {}

Hook::~Hook() {
  try {
    if (run_->forked())
      never_destroy(std::move(run_));
    else
      finish(*run_, false);
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

const HookConfig& Hook::config() const { return run_->config; }

HookConfig& Hook::configure() {
  const auto held = run_->lock();
  if (run_->recorder) throw ConfigError("what is saved cannot change after the first step");
  return run_->config;
}

StepScope Hook::step() {
  auto held = run_->lock();
  const Mode mode = run_->steps.default_mode();
  held = {};
  return step(mode);
}

// A forked child may yet take over a hook that has not begun, so these two need no lock there.

void Hook::set_mode(Mode mode) {
  const auto held = run_->lock();
  run_->steps.set_mode(mode);
}

void Hook::set_step(int64_t step) {
  const auto held = run_->lock();
  if (step < 0 || step >= int64_t{1} << 60)
    throw ConfigError(fmt::format("there is no step {}", step));
  if (run_->recorder) throw ConfigError("set_step must come before the first step");
  run_->first_step = step;
}

void Hook::save_scalar(const std::string& name, double value, bool sm_metric,
                       std::optional<double> timestamp) {
  save_scalar(name, TensorView{&value, DType::float64}, sm_metric, timestamp);
}

void Hook::save_scalar(const std::string& name, const TensorView& value, bool sm_metric,
                       std::optional<double> timestamp) {
  const auto held = run_->lock();
  if (!held || !run_->output.can_read(value)) return;
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  UserValue scalar{
      {"scalar/" + name, Role::scalar}, timestamp.value_or(now.count()), number_in(value)};
  if (sm_metric) scalar.info.collections = {"sm_metrics"};
  run_->save(std::move(scalar), {});
}

void Hook::save_tensor(const std::string& name, const TensorView& tensor,
                       const std::vector<std::string>& collections) {
  const auto held = run_->lock();
  if (!held || !run_->output.can_read(tensor)) return;
  if (collections.empty())
    throw ConfigError(fmt::format("'{}' needs a collection to be saved in", name));
  std::ranges::for_each(collections, check_name);
  tensor.check();
  run_->save({{.name = name, .collections = collections}}, tensor);
  if (run_->recorder) return;
  for (const std::string& collection : collections)
    run_->config.get_collection(collection).tensor_names.insert(name);
}

void Hook::set_loss_scale(double scale) { set_loss_scale(TensorView{&scale, DType::float64}); }

void Hook::set_loss_scale(const TensorView& scale) {
  const auto held = run_->lock();
  if (held && run_->output.can_read(scale)) run_->loss_scale.declare(number_in(scale));
}

bool Hook::should_stop() { return run_->should_stop(); }

std::filesystem::path Hook::dump() {
  const auto held = run_->lock();
  if (run_->config.flight_recorder.empty())
    throw ConfigError("the flight recorder is off; list collections in flight_recorder");
  if (!held) throw Error("dump() must come before the hook is closed");
  if (!run_->recorder) throw Error("the flight recorder holds no step yet");
  return run_->recorder->dump();
}

void Hook::flush() { run_->flush({}); }

bool Hook::close() { return finish(*run_, true); }

}  // namespace tensortap
