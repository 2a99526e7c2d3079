#pragma once

#include <tensortap/hook.hpp>

namespace tensortap {

/// Begins and ends a hook's steps for a loop that does not mark them, from what an adapter sees.
///
/// In training with an optimizer, a step is everything up to the end of an update. Otherwise it is
/// one call of the model, and stays open for the loss and the backward pass until the next call.
/// Inside a scope none of this applies.
class ImplicitSteps {
 public:
  explicit ImplicitSteps(Hook& hook) : hook_(hook) {}

  void add_optimizer();
  /// From now on a step ends at the scaler's update, which comes even if the optimizer's does not.
  void add_scaler() { has_scaler_ = true; }

  void enter_scope(Mode mode);
  /// Ends any open step, in a scope or not.
  void end(bool complete = true);
  bool in_scope() const { return kind_ == Kind::scope; }

  /// An outermost call of a model begins. `training` is the model's own flag.
  void model_called(size_t model, bool autograd, bool training);
  /// A loss is about to be recorded. Returns false if it belongs to the step that has just ended.
  /// This and the next two begin a step where the model's call was not seen, as when it is
  /// compiled.
  bool loss_seen(const std::string& name, bool autograd);
  void backward_seen();
  void update_begins();
  void optimizer_stepped();
  void scaler_updated(bool skipped);

  /// How many steps have begun.
  int64_t steps_begun() const { return steps_begun_; }

 private:
  enum class Kind : uint8_t { none, scope, until_update, one_call };

  /// What a step that began now would be.
  std::pair<Kind, Mode> next(bool autograd) const;
  void begin(Kind kind, Mode mode);
  void begin(bool autograd);

  Hook& hook_;
  bool has_optimizer_ = false;
  bool has_scaler_ = false;
  Kind kind_ = Kind::none;
  int64_t steps_begun_ = 0;
  /// The last training step was ended by something other than its update, which may yet come.
  bool update_owed_ = false;

  // About the open step, or else the last one.
  bool autograd_ = false;
  bool backward_ = false;
  /// The first model that was called, and its flag.
  std::optional<std::pair<size_t, bool>> first_call_;
  std::vector<std::string> losses_;
};

}  // namespace tensortap
