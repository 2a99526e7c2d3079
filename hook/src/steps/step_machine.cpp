#include "steps/step_machine.hpp"

#include <bit>
#include <utility>

#include <tensortap/naming.hpp>

namespace tensortap {
namespace {

constexpr Answer ignored{.ignored = true};

double seconds_in(auto duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

void StepMachine::start(Recorder& recorder, Output& output, const StepCounters& counters,
                        bool follower) {
  recorder_ = &recorder;
  output_ = &output;
  counters_ = counters;
  follower_ = follower;
  output.move_to(default_mode(), counters);
}

void StepMachine::set_mode(Mode mode) {
  chosen_mode_ = mode;
  mode_changed_ = serial_ > 0 && mode != this->mode();
  thread_.move_here();
}

Answer StepMachine::answer(Roles take) {
  const Roles due = is_open() ? recorder_->tensors.plan().due_roles() : Roles();
  if (due.empty()) return {};
  return step_.muted ? Answer{serial_} : Answer{serial_, due, take & due, may_train(mode())};
}

Roles StepMachine::state_if_lacking() {
  return !recording() || std::exchange(step_.state_taken, true) ? Roles() : state_roles;
}

// ---- Beginning and ending ----

void StepMachine::begin(Kind kind, Mode mode, bool undecided) {
  interrupt();
  CapturePlan& plan = recorder_->tensors.plan();
  plan.move_to(mode, counters_[mode]);
  if (undecided) plan.add_step(Mode::eval, counters_[Mode::eval]);
  if (kind == Kind::until_update && update_owed_) mode = Mode::global;
  std::vector<std::string> losses = std::move(step_.losses);  // For its memory.
  losses.clear();
  step_ = {
      .kind = kind, .start = Clock::now(), .undecided = undecided, .losses = std::move(losses)};
  ++serial_;
  mode_changed_ = false;
  output_->move_to(mode, counters_);
  recorder_->begin({.counters = counters_,
                    .start_time = seconds_in(std::chrono::system_clock::now().time_since_epoch()),
                    .mode = mode});
  on_begin();
}

void StepMachine::begin_without_call(bool autograd) {
  const Mode implied = optimizers_ == 0 ? Mode::global : autograd ? Mode::train : Mode::eval;
  const Mode mode = chosen_mode_.value_or(implied);
  begin(optimizers_ > 0 && may_train(mode) ? Kind::until_update : Kind::one_call, mode);
  step_.autograd_pass = autograd;
}

void StepMachine::relabel(Mode mode) {
  recorder_->step().mode = mode;
  output_->move_to(mode, counters_);
  if (mode != Mode::eval) return;
  step_.undecided = false;
  recorder_->tensors.plan().move_to(mode, counters_[mode]);
  recorder_->apply_plan();
}

void StepMachine::interrupt() {
  const bool trained_nothing = !step_.backward && (!step_.undecided || step_.failed);
  if (awaits_update() && trained_nothing) relabel(Mode::global);
  if (awaits_update() && step_.backward && !step_.switched) update_owed_ = true;
  end(true);
}

void StepMachine::end(bool complete) {
  if (!is_open()) return;
  complete &= !step_.failed;
  if (step_.undecided && awaits_update() && complete && (step_.switched || !step_.backward)) {
    // Nothing was trained. With autograd on, the model was in eval mode; otherwise it was a
    // rollout.
    relabel(step_.autograd_pass ? Mode::eval : Mode::global);
  }
  if (step_.undecided) {
    recorder_->tensors.plan().move_to(Mode::train, counters_[Mode::train]);
    recorder_->apply_plan();
  }
  Step& step = recorder_->step();
  step.complete = complete || has_updated() ? 1 : 0;
  if (!has_updated()) step.seconds = seconds_in(age());
  // A follower with nothing to save still shows the reader that it has come this far.
  const bool even_empty = follower_ && !recorder_->tensors.plan().due_roles().empty();
  output_->guard("a step", [&] { recorder_->end_step(even_empty); });
  counters_ = counters_.after(step.mode);
  output_->move_to(step.mode, counters_);
  step_.kind = Kind::none;
  step_.muted = false;
}

void StepMachine::save_open_step() {
  Step& step = recorder_->step();
  step.complete = has_updated() ? 1 : 0;
  if (!has_updated()) step.seconds = seconds_in(age());
  output_->guard("a step", [&] { recorder_->send_open_step(); });
}

Answer StepMachine::scope_began(std::optional<Mode> mode) {
  if (in_scope()) throw Error("a step has begun inside another; end the first one's scope");
  thread_.claim();
  begin(Kind::scope, mode.value_or(default_mode()));
  update_owed_ = false;
  return answer();
}

Answer StepMachine::scope_ending() {
  step_.muted = false;
  return answer(state_if_lacking());
}

Answer StepMachine::mute(bool muted) {
  step_.muted = muted && is_open();
  return answer();
}

// ---- The forward pass ----

bool StepMachine::is_evaluation(const ModelCall& call) const {
  if (chosen_mode_) return false;
  return call.trained ? !call.training : call.trained_models_evaluate;
}

bool StepMachine::joins_open_step(const ModelCall& call) const {
  if (!awaits_update() || mode_changed_) return false;
  if (chosen_mode_) return true;
  const bool in_eval_mode = step_.call && is_evaluation(*step_.call);
  // A target network or a teacher is part of the step, unless the loop has turned to evaluation.
  if (!call.autograd) return !is_evaluation(call) || (in_eval_mode && !step_.switched);
  if (step_.switched && !step_.backward && !step_.losses.empty()) return false;
  return !step_.call || step_.call->model != call.model || step_.call->training == call.training;
}

Answer StepMachine::model_called(const ModelCall& call) {
  if ((optimizers_ > 0 || in_scope()) && !thread_.admits(call.autograd)) return ignored;
  if (step_.muted) return answer();
  if (!in_scope() && !updates_end_steps()) {
    begin(Kind::one_call, chosen_mode_.value_or(Mode::global));
  } else if (!in_scope() && !joins_open_step(call)) {
    const bool evaluation = is_evaluation(call);
    if (evaluation && !call.autograd) {
      begin(Kind::one_call, Mode::eval);
    } else {
      begin(Kind::until_update, chosen_mode_.value_or(Mode::train),
            !chosen_mode_ && (evaluation || !call.autograd));
      step_.switched = evaluation && trained_in_train_mode_;
    }
  }
  note_call(call);
  recorder_->begin_pass(call.autograd && call.training && may_train(mode()));
  return answer(state_if_lacking());
}

void StepMachine::note_call(const ModelCall& call) {
  const bool leads = call.autograd && call.trained && (!step_.autograd_pass || !step_.call);
  if (!step_.call || leads || (call.autograd && call.trained && !step_.call->trained)) {
    step_.call = call;
    const bool training = call.trained ? call.training : !call.trained_models_evaluate;
    recorder_->step().module_state = training ? ModuleState::training : ModuleState::evaluating;
  }
  step_.failed = false;
  step_.autograd_pass |= call.autograd;
  if (!call.autograd && step_.updated == 0) step_.targets.insert(call.model);
  if (step_.undecided && call.autograd && !is_evaluation(call)) {
    step_.undecided = step_.switched = false;
    recorder_->tensors.plan().move_to(Mode::train, counters_[Mode::train]);
    recorder_->apply_plan();
  }
}

Answer StepMachine::layer_called(bool autograd, bool again) {
  if (!recording()) return answer();
  if (again) recorder_->layers.start_pass();
  step_.autograd_pass |= autograd;
  recorder_->watch_for_generation(!autograd);
  return answer(state_if_lacking());
}

Answer StepMachine::loss_seen(const std::string& name, bool autograd) {
  if ((optimizers_ > 0 || in_scope()) && !thread_.admits(autograd)) return ignored;
  const bool recorded = std::ranges::count(step_.losses, name) > 0;
  step_.loss_muted = step_.muted && recorded;
  if (step_.loss_muted) return answer();
  const bool ended = !is_open() || has_updated();
  const bool late = ended && serial_ > 0 && !recorded;
  // Where the model's calls are unseen, a loss that comes again is the only sign of a new step.
  const bool repeats = step_.kind == Kind::one_call && recorded &&
                       (!step_.call || (autograd && !step_.autograd_pass));
  if ((ended && !late) || repeats) begin_without_call(autograd);
  if (std::ranges::count(step_.losses, name) == 0) step_.losses.push_back(name);
  recorder_->score_pass();
  return answer_for_loss();
}

Answer StepMachine::answer_for_loss() {
  if (recording() || step_.loss_muted) return answer(state_if_lacking());
  return {answer().step, recorder_->tensors.plan().due_roles() & Roles{Role::loss}};
}

Answer StepMachine::loss_without_graph() {
  if (awaits_update() && step_.undecided && !step_.autograd_pass) {
    relabel(Mode::eval);
    step_.kind = Kind::one_call;
  }
  return answer_for_loss();
}

// ---- The backward pass and the update ----

Answer StepMachine::backward_began() {
  if (step_.muted) return answer();
  const bool unseen_pass =
      step_.kind == Kind::one_call && !step_.call && (step_.backward || !step_.autograd_pass);
  if (!is_open() || has_updated() || unseen_pass) begin_without_call(true);
  step_.backward = step_.autograd_pass = true;
  if (since_backward_ != 0) before_backward_ = std::exchange(since_backward_, 0);
  recorder_->score_pass();
  return answer();
}

Answer StepMachine::backward_ended() { return answer(state_if_lacking() | Roles{Role::gradient}); }

Answer StepMachine::update_began(size_t optimizer) {
  thread_.claim();
  const bool again = has_updated() && (step_.updated & only(optimizer)) != 0;
  const bool open = in_scope() || (step_.kind == Kind::until_update && !again);
  if (!open && !update_owed_ && updates_end_steps()) begin_without_call(true);
  if (!recording() || step_.kind == Kind::one_call) return answer();
  recorder_->gradients().update_began(optimizer);
  note_turns(optimizer);
  for (const std::string& model : step_.targets) {
    if (step_.autograd_pass && stated_targets_.insert(model).second)
      output_->state({fact_kind::target_pass, model});
  }
  return answer(state_if_lacking() | Roles{Role::learning_rate});
}

void StepMachine::note_turns(size_t optimizer) {
  // One change of optimizer is a second stage of training. They take turns once it changes back.
  const bool changes =
      since_backward_ == 0 && before_backward_ != 0 && (before_backward_ & only(optimizer)) == 0;
  if (changes && ++changes_of_optimizer_ == 2)
    output_->state({fact_kind::optimizers_take_turns, optimizer_name(optimizer)});
  since_backward_ |= only(optimizer);
}

Answer StepMachine::update_ended(size_t optimizer, Update outcome) {
  update_owed_ = false;
  if (!is_open() || step_.kind == Kind::one_call) return answer();
  step_.updated |= only(optimizer);
  if (step_.call) trained_in_train_mode_ = step_.call->training;
  Step& step = recorder_->step();
  if (step.update != Update::skipped) step.update = outcome;
  step.seconds = seconds_in(age());
  return answer(outcome == Update::applied ? Roles{Role::optimizer_variable} : Roles());
}

Answer StepMachine::step_if_done() {
  if (has_updated() && std::cmp_greater_equal(std::popcount(step_.updated), optimizers_)) end(true);
  return answer();
}

}  // namespace tensortap
