#include <tensortap/implicit_steps.hpp>

namespace tensortap {

void ImplicitSteps::add_optimizer() {
  has_optimizer_ = true;
  hook_.imply_mode(Mode::train);
}

std::pair<ImplicitSteps::Kind, Mode> ImplicitSteps::next(bool autograd) const {
  const Mode implied = autograd ? Mode::train : Mode::eval;
  const Mode mode = hook_.chosen_mode().value_or(has_optimizer_ ? implied : Mode::global);
  return {has_optimizer_ && may_train(mode) ? Kind::until_update : Kind::one_call, mode};
}

void ImplicitSteps::begin(Kind kind, Mode mode) {
  update_owed_ = kind == Kind::one_call && (update_owed_ || kind_ == Kind::until_update);
  end();
  hook_.begin_step(mode);
  if (kind == Kind::one_call) hook_.linger();
  kind_ = kind;
  ++steps_begun_;
  backward_ = false;
  first_call_.reset();
  losses_.clear();
}

void ImplicitSteps::begin(bool autograd) {
  const auto [kind, mode] = next(autograd);
  begin(kind, mode);
  autograd_ = autograd;
}

void ImplicitSteps::enter_scope(Mode mode) {
  if (in_scope()) throw Error("a step has begun inside another; end the first one's scope");
  begin(Kind::scope, mode);
}

void ImplicitSteps::end(bool complete) {
  hook_.end_step(complete);
  kind_ = Kind::none;
}

void ImplicitSteps::model_called(size_t model, bool autograd, bool training) {
  // A call without autograd in the middle of an update, as of a target network, is part of it.
  // But if the loop has switched the mode or the model's flag, it has moved on to something else.
  const bool moved_on = hook_.chosen_mode().value_or(hook_.mode()) != hook_.mode() ||
                        first_call_ == std::pair(model, !training);
  if (!in_scope() && (kind_ != Kind::until_update || moved_on)) begin(autograd);
  if (first_call_) return;
  first_call_ = {model, training};
  hook_.observe(training ? ModuleState::training : ModuleState::evaluating);
}

bool ImplicitSteps::loss_seen(const std::string& name, bool autograd) {
  const auto recorded = [&] { return std::ranges::count(losses_, name) > 0; };
  const bool late = kind_ == Kind::none && steps_begun_ > 0 && !recorded();
  const bool stale =
      kind_ == Kind::one_call && recorded() && (!first_call_ || (autograd && !autograd_));
  if ((kind_ == Kind::none && !late) || stale) begin(autograd);
  if (!recorded()) losses_.push_back(name);
  return !late;
}

void ImplicitSteps::backward_seen() {
  if (kind_ == Kind::none || (kind_ == Kind::one_call && !first_call_ && (backward_ || !autograd_)))
    begin(true);
  backward_ = true;
}

void ImplicitSteps::update_begins() {
  const bool open = kind_ == Kind::until_update || in_scope();
  if (!open && !update_owed_ && next(true).first == Kind::until_update) begin(true);
}

void ImplicitSteps::optimizer_stepped() {
  update_owed_ = false;
  if (kind_ != Kind::one_call) hook_.observe(Update::applied);
  if (kind_ == Kind::until_update && !has_scaler_) end();
}

void ImplicitSteps::scaler_updated(bool skipped) {
  update_owed_ = false;
  if (skipped) hook_.observe(Update::skipped);
  if (kind_ == Kind::until_update) end();
}

}  // namespace tensortap
