#pragma once

#include <exception>
#include <memory>
#include <mutex>

#include <tensortap/capture_plan.hpp>
#include <tensortap/record.hpp>

namespace tensortap {

class Hook;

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

/// A step that lasts as long as this object. If an exception ends it, it is marked incomplete.
class [[nodiscard]] StepScope {
 public:
  StepScope(Hook& hook, Mode mode);
  ~StepScope();
  StepScope(const StepScope&) = delete;
  StepScope& operator=(const StepScope&) = delete;

 private:
  Hook& hook_;
  int exceptions_ = std::uncaught_exceptions();
};

/// Counts steps, decides what is due, and sends it to a trial directory in the background.
/// It knows no framework: an adapter, such as TorchHook, finds tensors and hands them over.
///
/// Any thread may call it. Mistakes in its use throw; failures to capture or write never do, but
/// warn once and leave a gap in the trial. In a forked child it does nothing.
///
/// A tensor on a GPU is read in the order of its view's stream, and no call waits for that.
class Hook {
 public:
  /// Throws, leaving the disk as it was, if the configuration or the directory cannot be used.
  /// An unknown collection throws at the first step, since it may be defined until then.
  explicit Hook(const std::filesystem::path& out_dir, HookConfig config = {});
  /// Writes to `config.out_dir`.
  explicit Hook(HookConfig config);
  /// Closes the trial, or removes it if no step was ever begun and nothing was saved.
  virtual ~Hook();
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;

  const HookConfig& config() const;
  /// The configuration, for changes to what is saved. Throws ConfigError after the first step.
  HookConfig& configure();
  /// The collection of this name, created if need be. To save it, list it in
  /// `include_collections`. Throws ConfigError after the first step.
  Collection& get_collection(const std::string& name) { return configure().get_collection(name); }

  /// Begins a step. Steps do not nest.
  StepScope step(Mode mode) { return {*this, mode}; }
  /// Begins a step in the default mode.
  StepScope step() { return step(default_mode()); }
  void set_mode(Mode mode);
  /// The mode that a step has unless it names one.
  Mode default_mode() const;
  /// The mode of the step that is open, or else the default.
  Mode mode() const;
  /// Gives the next training step this number, as when resuming from a checkpoint. What earlier
  /// attempts saved from that step on is hidden. Call it before the first step.
  void set_step(int64_t step);

  /// Saves `scalar/<name>`, whatever the schedule. `timestamp` is in seconds since the Unix epoch.
  ///
  /// Between steps, a value belongs to the step before it. It belongs to the step after it if the
  /// name was first used before any step, or if the mode has just been changed.
  void save_scalar(const std::string& name, double value, bool sm_metric = false,
                   std::optional<double> timestamp = {});
  /// The same for a tensor of one element.
  void save_scalar(const std::string& name, const TensorView& value, bool sm_metric = false,
                   std::optional<double> timestamp = {});
  /// Saves a tensor of the user's into `collections`, at the same step as a scalar would be. It is
  /// saved whole, and always, unless a collection has reductions or a schedule of its own.
  void save_tensor(const std::string& name, const TensorView& tensor,
                   const std::vector<std::string>& collections = {"default"});
  /// Says that the loss is multiplied by `scale` before backward, so that gradients are divided.
  void set_loss_scale(double scale);
  void set_loss_scale(const TensorView& scale);

  /// Whether `trial-analyze --follow --stop` has asked this run to stop. The workers of one job
  /// start to say so after the same training step.
  bool should_stop();
  /// Writes what the flight recorder holds, the open step included, as a trial of its own, and
  /// returns its directory. Throws Error if the recorder is off, is empty, or cannot write. A
  /// worker that writes nothing returns an empty path.
  std::filesystem::path dump();

  /// Waits until every finished step can be read.
  void flush();
  /// Finishes the trial; later calls to the hook do nothing. Returns false if a write had failed.
  bool close();

  // The rest is for adapters.

  /// Settles the configuration, as the first step otherwise does. Returns the next global step.
  int64_t start();
  /// What StepScope calls.
  void begin_step(Mode mode);
  void end_step(bool complete = true);
  bool in_step() const;
  /// Throws Error, naming `call`, if the hook is at work and no step has begun.
  void require_step(std::string_view call) const;
  /// Sets the mode, unless `set_mode` has.
  void imply_mode(Mode mode);
  /// What `set_mode` last said.
  std::optional<Mode> chosen_mode() const;
  /// Says that the open step is only waiting for the next one, so that `save_scalar` and
  /// `save_tensor` count as being between steps.
  void linger();
  /// Like `close`, but removes a trial in which nothing has happened.
  void close_or_discard();
  /// The roles of which some tensor may be due now. Empty between steps.
  Roles due_roles() const;

  /// The id for this name; the first declaration fixes its role, and later ones amend the rest.
  /// Only valid once a step has begun.
  TensorId declare(TensorInfo info);
  /// The most that is to be saved of the tensor now; a worker that holds no shard may save less.
  Request request(TensorId id) const;
  /// Saves what is due, and is done with the memory when it returns. A second call in a step adds
  /// a part, except that a gradient or a learning rate replaces the first.
  void record(TensorId id, const TensorView& tensor);
  /// The same for several. Those that share a GPU and a stream share one kernel launch.
  void record(std::span<const Handover> tensors);
  /// Adds a tensor to the step that has just ended, if it was due there.
  void record_late(TensorId id, const TensorView& tensor);
  /// Says that this step's update is of these gradients' parameters alone. Other gradients move to
  /// the next step, for the optimizer that may be next. Returns those that are due and unrecorded.
  std::vector<TensorId> claim_gradients(const std::vector<TensorId>& gradients);
  /// Like `record`, for a sparse tensor's statistics, given its coalesced values and indices.
  void record_sparse(TensorId id, const TensorView& values, const TensorView& indices,
                     std::span<const int64_t> shape);
  /// Reports the gradient that reached the loss, which shows a loss scale that was not declared.
  void observe_loss_gradient(const TensorView& gradient);
  /// Reports what a parameter's gradient holds, if anything, as a backward pass begins.
  void observe_old_gradient(TensorId id, const std::optional<TensorView>& gradient);
  /// Reports a loss scaler's finding: if it is not 0, the step's update was skipped.
  void observe_overflow(const TensorView& found);
  void observe(ModuleState state);
  void observe(Update update);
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
  /// What `id` was declared as.
  const TensorInfo& info_of(TensorId id) const;
  const std::string& name_of(TensorId id) const { return info_of(id).name; }

 protected:
  /// Lets an adapter turn each `Collection::modules` into patterns, before the first step.
  virtual void resolve_modules(Collection& collection);
  /// Called after a step has begun and before it ends, if anything is due in it.
  virtual void step_began() {}
  virtual void step_ending() {}

 private:
  struct State;
  /// Holds the lock unless this is a forked child, where it may never come free.
  std::unique_lock<std::recursive_mutex> lock() const;
  void record_waiting_values();
  /// False, with a note in the trial, during the capture of a CUDA graph.
  bool can_read(const TensorView& tensor);
  void report_failure(std::string_view what, const std::exception& error);

  std::unique_ptr<State> state_;
};

}  // namespace tensortap
