#pragma once

#include <chrono>
#include <set>

#include "record/recorder.hpp"
#include "steps/training_thread.hpp"

namespace tensortap {

/// Decides from the loop's events where steps begin and end, what mode they have, and what the
/// adapter should hand over. Port describes the events.
///
/// Inside a scope the user has decided. Otherwise, with an optimizer, a training step is everything
/// up to the updates that follow one backward pass. Any other step is one call of a model, and
/// stays open for its loss until the next call.
///
/// Only an update moves the TRAIN number on. So ranks agree on it even if one of them evaluates,
/// retries a forward pass or makes an extra one.
class StepMachine {
 public:
  using Clock = std::chrono::steady_clock;

  /// Comes before the first event. Until then, only the next three may be called.
  void start(Recorder& recorder, Output& output, const StepCounters& counters, bool follower);
  size_t add_optimizer() { return optimizers_++; }
  void set_mode(Mode mode);
  /// The mode of a scope that names none.
  Mode default_mode() const {
    return chosen_mode_.value_or(optimizers_ > 0 ? Mode::train : Mode::global);
  }

  Answer scope_began(std::optional<Mode> mode);
  Answer scope_ending();
  Answer model_called(const ModelCall& call);
  void call_failed() { step_.failed = true; }
  Answer layer_called(bool autograd, bool again);
  Answer loss_seen(const std::string& name, bool autograd);
  Answer loss_without_graph();
  Answer backward_began();
  Answer backward_ended();
  Answer update_began(size_t optimizer);
  Answer update_ended(size_t optimizer, Update outcome);
  Answer step_if_done();
  Answer mute(bool muted);
  /// Ends any open step.
  void end(bool complete);

  Answer answer(Roles take = {});
  const StepCounters& counters() const { return counters_; }
  /// Differs from step to step, and is 0 before the first.
  int64_t serial() const { return serial_; }
  bool in_scope() const { return step_.kind == Kind::scope; }
  bool is_open() const { return step_.kind != Kind::none; }
  /// Whether tensors that the schedule asks for go into a step now.
  bool recording() const { return is_open() && !step_.muted; }
  /// Whether a value that the user saves now comes after a step's work, and not during it.
  bool between_steps() const { return !is_open() || step_.kind == Kind::one_call || has_updated(); }
  /// Whether `set_mode` has named another mode than the last step's.
  bool mode_changed() const { return mode_changed_; }
  /// Whether the step has had its update, and is open only because another optimizer may follow.
  bool has_updated() const { return step_.kind == Kind::until_update && step_.updated != 0; }
  Clock::duration age() const { return Clock::now() - step_.start; }
  /// Sends the open step as far as it has got.
  void save_open_step();

  /// Called when a step has begun.
  std::function<void()> on_begin;

 private:
  enum class Kind : uint8_t { none, scope, until_update, one_call };

  /// What has happened in the open step, or else in the last.
  struct Progress {
    Kind kind = Kind::none;
    Clock::time_point start{};
    /// It began with a pass that may be evaluation, so what either mode wants is recorded.
    bool undecided = false;
    /// It began with autograd on, in a model that trained in train mode and is now in eval mode.
    bool switched = false;
    bool muted = false;
    /// The last loss was a closure's, in a later evaluation.
    bool loss_muted = false;
    /// The last call of a model threw.
    bool failed = false;
    bool state_taken = false;
    bool autograd_pass = false;
    bool backward = false;
    Optimizers updated = 0;
    /// The first call with autograd on, or else the first call.
    std::optional<ModelCall> call{};
    /// The models that were called with autograd off.
    std::set<std::string> targets{};
    std::vector<std::string> losses{};
  };

  Mode mode() const { return recorder_->step().mode; }
  bool updates_end_steps() const {
    return optimizers_ > 0 && may_train(chosen_mode_.value_or(Mode::train));
  }
  bool awaits_update() const { return step_.kind == Kind::until_update && step_.updated == 0; }
  bool is_evaluation(const ModelCall& call) const;
  bool joins_open_step(const ModelCall& call) const;
  void begin(Kind kind, Mode mode, bool undecided = false);
  /// Begins a step for an event whose model was not seen, as when it is compiled.
  void begin_without_call(bool autograd);
  void note_call(const ModelCall& call);
  /// Ends a step that another is about to follow.
  void interrupt();
  void relabel(Mode mode);
  /// The answer for a loss, which may join a step that has ended or is muted.
  Answer answer_for_loss();
  void note_turns(size_t optimizer);
  Roles state_if_lacking();

  Recorder* recorder_ = nullptr;
  Output* output_ = nullptr;
  bool follower_ = false;
  size_t optimizers_ = 0;
  std::optional<Mode> chosen_mode_;
  bool mode_changed_ = false;
  StepCounters counters_;
  int64_t serial_ = 0;
  Progress step_;
  TrainingThread thread_;
  /// A training step was interrupted after a backward pass, and has kept its number. What follows
  /// up to its update is the rest of it.
  bool update_owed_ = false;
  bool trained_in_train_mode_ = false;
  /// The optimizers that have updated since the last backward pass, and after the one before it.
  Optimizers since_backward_ = 0;
  Optimizers before_backward_ = 0;
  int64_t changes_of_optimizer_ = 0;
  std::set<std::string> stated_targets_;
};

}  // namespace tensortap
