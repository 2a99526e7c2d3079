#include <tensortap/port.hpp>

#include <fmt/format.h>

#include <tensortap/naming.hpp>

#include "run.hpp"

namespace tensortap {
namespace {

/// Gives the step machine an event, starting the run if need be.
template <typename... Parameters>
Answer tell(Run& run, Answer (StepMachine::*event)(Parameters...), const auto&... arguments) {
  const auto held = run.lock_and_start();
  return held ? (run.steps.*event)(arguments...) : Answer();
}

/// Runs `work` if a step is recording, and reports any exception as a gap in `what`.
void in_step(Run& run, std::string_view what, const auto& work) {
  if (const auto held = run.lock(); held && run.steps.recording()) run.output.guard(what, work);
}

}  // namespace

void Port::attach(std::shared_ptr<Adapter> adapter) {
  const auto held = run_.lock();
  run_.adapter = std::move(adapter);
}

size_t Port::add_optimizer() {
  const auto held = run_.lock();
  return run_.steps.add_optimizer();
}

void Port::assign(TensorId parameter, TensorId gradient, size_t optimizer,
                  std::optional<size_t> group) {
  const auto held = run_.lock();
  if (!held) return;
  run_.recorder->gradients().assign(gradient, optimizer);
  if (!group) return;
  declare({.name = info_of(parameter).name,
           .source = optimizer_name(optimizer),
           .learning_rate = learning_rate_info(optimizer, *group).name});
}

void Port::set_rank(int rank, int size) { run_.set_rank(rank, size); }

std::optional<int64_t> Port::start() {
  const auto held = run_.lock_and_start();
  return held ? std::optional(run_.steps.counters()[Mode::global]) : std::nullopt;
}

Answer Port::scope_began(std::optional<Mode> mode) {
  const auto held = run_.lock_and_start();
  if (!held) return {};
  const Answer answer = run_.steps.scope_began(mode);
  if (answer.step != 0 && run_.adapter != nullptr)
    guard("the model", [&] { run_.adapter->step_began(answer); });
  return answer;
}

Answer Port::scope_ending() { return tell(run_, &StepMachine::scope_ending); }

void Port::scope_ended(bool complete) {
  const auto held = run_.lock();
  if (!held || !run_.steps.in_scope()) return;
  const Answer answer = run_.steps.scope_ending();
  if (answer.step != 0 && run_.adapter != nullptr)
    guard("the model", [&] { run_.adapter->step_ending(answer); });
  run_.steps.end(complete);
}

Answer Port::model_called(const ModelCall& call) {
  return tell(run_, &StepMachine::model_called, call);
}

void Port::call_failed() {
  if (const auto held = run_.lock()) run_.steps.call_failed();
}

Answer Port::layer_called(bool autograd, bool again) {
  return tell(run_, &StepMachine::layer_called, autograd, again);
}

Answer Port::loss_seen(const std::string& name, bool autograd) {
  return tell(run_, &StepMachine::loss_seen, name, autograd);
}

Answer Port::loss_without_graph() { return tell(run_, &StepMachine::loss_without_graph); }

Answer Port::backward_began() { return tell(run_, &StepMachine::backward_began); }

Answer Port::backward_ended() { return tell(run_, &StepMachine::backward_ended); }

Answer Port::update_began(size_t optimizer) {
  return tell(run_, &StepMachine::update_began, optimizer);
}

Answer Port::update_ended(size_t optimizer, Update outcome) {
  return tell(run_, &StepMachine::update_ended, optimizer, outcome);
}

Answer Port::step_if_done() { return tell(run_, &StepMachine::step_if_done); }

Answer Port::mute(bool muted) { return tell(run_, &StepMachine::mute, muted); }

void Port::pause() {
  if (const auto held = run_.lock(); held && !run_.steps.in_scope()) run_.steps.end(true);
}

bool Port::in_scope(std::string_view required_by) const {
  const auto held = run_.lock();
  if (!held || run_.steps.in_scope() || required_by.empty()) return held && run_.steps.in_scope();
  throw Error(fmt::format(
      "{} was called outside a step; keep the scope: auto step = hook.step(mode);", required_by));
}

TensorId Port::declare(TensorInfo info) {
  const auto held = run_.lock();
  if (!run_.recorder) throw Error("a tensor cannot be declared before the first step");
  return run_.recorder->tensors.declare(std::move(info));
}

const TensorInfo& Port::info_of(TensorId id) const {
  const auto held = run_.lock();
  return run_.recorder->tensors.info(id);
}

LayerTensor Port::next_in_layer(const std::string& layer, Role role, std::string_view operation) {
  const auto held = run_.lock();
  if (!held || !run_.recorder) return {};
  LayerTensor ids = run_.recorder->layers.next(layer, role, operation);
  for (std::optional<TensorId>* id : {&ids.value, &ids.gradient}) {
    if (*id && !run_.recorder->tensors.request(**id, true).due) id->reset();
  }
  return ids;
}

Request Port::request(TensorId id) const {
  const auto held = run_.lock();
  return held && run_.steps.recording() ? run_.recorder->tensors.request(id, true) : Request();
}

void Port::record(std::span<const Handover> tensors) {
  if (const auto held = run_.lock(); held && run_.steps.recording()) run_.recorder->add(tensors);
}

void Port::record_sparse(TensorId id, const TensorView& values, const TensorView& indices,
                         std::span<const int64_t> shape) {
  in_step(run_, "a sparse tensor", [&] {
    if (run_.output.can_read(values)) run_.recorder->add_sparse({id, values}, indices, shape);
  });
}

std::optional<LossPart> Port::record_loss(TensorId id, const TensorView& loss,
                                          std::string_view node) {
  const auto held = run_.lock();
  if (!held) return std::nullopt;
  Recorder& recorder = *run_.recorder;
  std::optional<uint32_t> part;
  guard(info_of(id).name, [&] {
    loss.check();
    if (run_.output.can_read(loss)) part = recorder.add_loss({id, loss}, node);
    // The program may check the loss next, and abort.
    const bool bad = !loss.on_gpu() && recorder.take_first_bad_loss();
    if (!run_.steps.is_open()) recorder.send_additions();
    if (bad && run_.steps.is_open()) run_.steps.save_open_step();
    if (bad) run_.output.flush();
  });
  if (!part || node.empty() || !run_.steps.is_open()) return std::nullopt;
  return LossPart{run_.steps.serial(), *part};
}

void Port::loss_gradient(LossPart part, const TensorView& gradient) {
  in_step(run_, "the loss's gradient", [&] {
    if (part.step == run_.steps.serial() && run_.output.can_read(gradient))
      run_.recorder->add_loss_gradient(part.number, number_in(gradient));
  });
}

void Port::old_gradient(TensorId id, const std::optional<TensorView>& gradient) {
  in_step(run_, "a gradient", [&] {
    const bool readable = gradient && gradient->count() > 0 && run_.output.can_read(*gradient);
    const auto l1 = [](const Stats& stats) { return stats.get(Statistic::l1); };
    run_.recorder->gradients().add_old_gradient(id,
                                                readable ? once_known(l1, stats_of(*gradient)) : 0);
  });
}

bool Port::lacks_gradients(size_t optimizer) {
  const auto held = run_.lock();
  if (!held || !run_.steps.answer().due.has(Role::gradient)) return false;
  const int64_t step = run_.recorder->step().global_step();
  // By its update a scaler has unscaled the gradients in place, or a fused optimizer has not.
  return run_.recorder->gradients().lacks_gradients(optimizer, step) && !run_.loss_scale.given();
}

void Port::loss_scaled(const std::optional<TensorView>& scale) {
  in_step(run_, "the loss scale", [&] {
    const bool readable = scale && run_.output.can_read(*scale);
    run_.loss_scale.set_from_scaler(readable ? std::optional(number_in(*scale)) : std::nullopt);
  });
}

void Port::overflow(const TensorView& found) {
  in_step(run_, "the scaler's verdict", [&] {
    if (run_.output.can_read(found)) run_.recorder->add_overflow(number_in(found));
  });
}

void Port::state(Fact fact) {
  if (const auto held = run_.lock()) run_.output.state(std::move(fact));
}

void Port::state_ending(Fact fact) {
  if (const auto held = run_.lock()) run_.state_ending(std::move(fact));
}

void Port::report(Note::Kind kind, const std::string& text) {
  if (const auto held = run_.lock()) run_.output.report(kind, text);
}

void Port::report_failure(std::string_view what, const std::exception& error) {
  if (const auto held = run_.lock()) run_.output.report_failure(what, error);
}

void Port::flush(const std::function<void()>& waiting) { run_.flush(waiting); }

bool Port::close(bool complete, bool keep_empty, const std::function<void()>& waiting) {
  return run_.close(complete, keep_empty, waiting);
}

}  // namespace tensortap
