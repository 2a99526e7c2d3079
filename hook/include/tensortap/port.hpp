// How an adapter talks to a Hook. The adapter reports what the training loop does; the hook decides
// where steps begin and end, and answers with the tensors that it wants.
#pragma once

#include <functional>

#include <tensortap/capture_plan.hpp>
#include <tensortap/fact.hpp>
#include <tensortap/hook.hpp>

namespace tensortap {

/// Stands for a declared tensor within one hook.
enum class TensorId : uint32_t {};

/// Where one worker's piece lies in a tensor that several share.
struct Shard {
  std::span<const int64_t> whole_shape;
  std::span<const int64_t> offset;
};

/// A tensor that an adapter hands over.
struct Handover {
  TensorId id;
  TensorView view;
  /// It is a parameter that asks for no gradient.
  bool frozen = false;
  std::optional<Shard> shard{};
};

/// A layer's tensor and its gradient. Each is set only if it is due.
struct LayerTensor {
  std::optional<TensorId> value;
  std::optional<TensorId> gradient;
};

/// One value of a loss, for `Port::loss_gradient`.
struct LossPart {
  int64_t step = 0;
  uint32_t number = 0;
};

/// An outermost call of a registered model.
struct ModelCall {
  /// The name with which its parameters' names begin.
  std::string model{};
  bool autograd = true;
  /// The model's own flag, as `train()` and `eval()` set it.
  bool training = true;
  /// Whether an optimizer updates this model, and if not, whether every model that one does update
  /// is in eval mode. A teacher is always in eval mode, so its own flag says nothing.
  bool trained = true;
  bool trained_models_evaluate = false;
};

/// The hook's answer to an event.
struct Answer {
  /// Differs from step to step, and is 0 if no step is open or nothing is due in it.
  int64_t step = 0;
  /// The roles to record as their tensors are made.
  Roles due{};
  /// The roles to record now: parameters and buffers, gradients, or an optimizer's rates or state.
  Roles take{};
  /// The step's mode is one in which there may be a backward pass and an update.
  bool may_train = false;
  /// The event came from a thread that is not training, and the rest of the answer is empty.
  bool ignored = false;
};

/// The roles that `Answer::take` asks for when it wants the models' parameters and buffers.
inline constexpr Roles state_roles{Role::weight, Role::bias, Role::buffer};

/// What an adapter that is written in C++ gets told, since its user calls `Hook::step` directly.
class Adapter {
 public:
  virtual ~Adapter() = default;
  /// Turns each of `collection.modules` into patterns, before the first step.
  virtual void resolve_modules(Collection& collection) = 0;
  /// Called after a step in which something is due has begun, and before it ends.
  virtual void step_began(const Answer& answer) = 0;
  virtual void step_ending(const Answer& answer) = 0;
  /// Adds to an exception's fact the layer that threw it, if that is known.
  virtual void add_failed_layer(Fact& exception) const = 0;
};

/// An adapter's side of a Hook. Any thread may call it. After `close`, and in a forked child that
/// is not a rank, it does nothing.
class Port {
 public:
  explicit Port(Run& run) : run_(run) {}

  // Setting up.

  void attach(std::shared_ptr<Adapter> adapter);
  /// Returns the optimizer's number.
  size_t add_optimizer();
  /// A number for whatever updates this model's parameters without having been wrapped.
  static size_t unwrapped_optimizer(size_t model) { return 63 - model % 32; }
  /// Says that `optimizer` updates this parameter, at the rate of `group` if it was wrapped.
  void assign(TensorId parameter, TensorId gradient, size_t optimizer, std::optional<size_t> group);
  /// Gives the rank that the framework knows, unless the user has named a worker.
  void set_rank(int rank, int size);
  /// Settles the rank and the configuration, as the first step otherwise does. Returns the next
  /// global step, or nothing in a forked child to which the hook does not belong.
  std::optional<int64_t> start();

  // The events of the loop.

  /// A step that the user marks. Without a mode it has the default one.
  Answer scope_began(std::optional<Mode> mode);
  /// Comes before `scope_ended`, and asks for what the step still lacks.
  Answer scope_ending();
  void scope_ended(bool complete);
  Answer model_called(const ModelCall& call);
  /// That call has thrown. Unless the loop tries again, the step is incomplete.
  void call_failed();
  /// A layer runs outside any call of its model. With `again`, it starts a new forward pass.
  Answer layer_called(bool autograd, bool again);
  /// A loss is about to be computed or recorded.
  Answer loss_seen(const std::string& name, bool autograd);
  /// That loss has been computed, and no backward pass can begin at it.
  Answer loss_without_graph();
  /// A backward pass that adds to parameters' gradients begins, and ends.
  Answer backward_began();
  Answer backward_ended();
  /// With a closure, the update begins when its first evaluation has returned.
  Answer update_began(size_t optimizer);
  /// Asks for the optimizer's state; `step_if_done` must follow.
  Answer update_ended(size_t optimizer, Update outcome);
  /// Ends the step, unless another optimizer may yet join it.
  Answer step_if_done();
  /// Turns recording off for a closure's later evaluations, and on again. A new loss still counts.
  Answer mute(bool muted);
  /// Ends a step that is not a scope, as when the model now belongs to another run.
  void pause();
  /// Whether a scope is open. Throws Error, naming `call`, if one is required and is not.
  bool in_scope(std::string_view required_by = {}) const;

  // Handing tensors over.

  /// The id for this name. The first declaration fixes the role, and later ones add to the rest.
  TensorId declare(TensorInfo info);
  const TensorInfo& info_of(TensorId id) const;
  /// The next tensor in this role of a layer, counting from the start of the forward pass.
  LayerTensor next_in_layer(const std::string& layer, Role role, std::string_view operation);
  /// The most that is to be saved of the tensor now; a worker that holds no shard may save less.
  Request request(TensorId id) const;
  /// Saves what is due, and is done with the memory when it returns. A second call in a step adds
  /// a part, except that a gradient or a learning rate replaces the first. Tensors that share a GPU
  /// and a stream share one kernel launch.
  void record(std::span<const Handover> tensors);
  void record(TensorId id, const TensorView& tensor) { record(std::array{Handover{id, tensor}}); }
  /// The same for a sparse tensor's statistics, given its coalesced values and indices.
  void record_sparse(TensorId id, const TensorView& values, const TensorView& indices,
                     std::span<const int64_t> shape);
  /// Saves a loss. `node` names the autograd node that made it, and is empty if there is none.
  /// Returns a part if the hook wants to hear of its gradient.
  std::optional<LossPart> record_loss(TensorId id, const TensorView& loss, std::string_view node);
  void loss_gradient(LossPart part, const TensorView& gradient);
  /// Reports what a parameter's gradient holds, if anything, as a backward pass begins.
  void old_gradient(TensorId id, const std::optional<TensorView>& gradient);
  /// After `update_began`: whether no backward pass was seen to make the optimizer's gradients, so
  /// that they should be recorded now.
  bool lacks_gradients(size_t optimizer);
  /// As a backward pass begins, reports the factor by which a gradient scaler multiplied its loss.
  void loss_scaled(const std::optional<TensorView>& scale);
  /// Reports a scaler's verdict: if it is not 0, the step's update is skipped.
  void overflow(const TensorView& found);

  // Saying what is not a tensor.

  /// Saves a fact, at the present step.
  void state(Fact fact);
  /// The same for what ends the run. It is dated to the step that was cut short, if one was.
  void state_ending(Fact fact);
  /// Records that something is missing from the trial. Repeating a gap's text extends that gap.
  void report(Note::Kind kind, const std::string& text);
  /// Runs `capture`, and reports any exception as a gap in `what`.
  void guard(std::string_view what, const auto& capture) {
    try {
      capture();
    } catch (const std::exception& error) {
      report_failure(what, error);
    }
  }

  // Ending.

  /// Like Hook::flush and Hook::close. `waiting` is called now and then, and may throw to give up.
  void flush(const std::function<void()>& waiting);
  /// Unless `keep_empty`, a trial in which nothing has happened is removed.
  bool close(bool complete, bool keep_empty, const std::function<void()>& waiting = {});

 private:
  void report_failure(std::string_view what, const std::exception& error);

  Run& run_;
};

}  // namespace tensortap
