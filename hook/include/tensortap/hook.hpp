#pragma once

#include <exception>
#include <memory>

#include <tensortap/hook_config.hpp>
#include <tensortap/tensor_view.hpp>

namespace tensortap {

class Hook;
class Port;
class Run;

/// A step that lasts as long as this object. If an exception ends it, it is marked incomplete.
class [[nodiscard]] StepScope {
 public:
  StepScope(Hook& hook, Mode mode);
  ~StepScope();
  StepScope(const StepScope&) = delete;
  StepScope& operator=(const StepScope&) = delete;

 private:
  Port& port_;
  int exceptions_ = std::uncaught_exceptions();
};

/// Counts steps, and saves what is due into a trial directory in the background. It knows no
/// framework: an adapter, such as TorchHook, finds tensors and hands them to its `port`.
///
/// Any thread may call it, and no call waits for a GPU. Mistakes in its use throw. A failure to
/// capture or write does not: it warns once and leaves a gap in the trial.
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

  /// The settings. `worker` is filled in at the first step.
  const HookConfig& config() const;
  /// The settings, for changes. Throws ConfigError after the first step.
  HookConfig& configure();
  /// The collection of this name, created if need be. To save it, list it in
  /// `include_collections`. Throws ConfigError after the first step.
  Collection& get_collection(const std::string& name) { return configure().get_collection(name); }

  /// Begins a step. Steps do not nest.
  StepScope step(Mode mode) { return {*this, mode}; }
  /// Begins a step in the mode of `set_mode`, or else TRAIN if an optimizer is wrapped.
  StepScope step();
  void set_mode(Mode mode);
  /// Gives the next training step this number, as when resuming from a checkpoint. What earlier
  /// attempts saved from that step on is hidden. Call it before the first step.
  void set_step(int64_t step);

  /// Saves `scalar/<name>`, whatever the schedule. `timestamp` is in seconds since the Unix epoch.
  /// Between steps, a value belongs to the step before it. It belongs to the step after it if the
  /// name was first used before any step, or if the mode has just been changed.
  void save_scalar(const std::string& name, double value, bool sm_metric = false,
                   std::optional<double> timestamp = {});
  void save_scalar(const std::string& name, const TensorView& value, bool sm_metric = false,
                   std::optional<double> timestamp = {});
  /// Saves a tensor into `collections`, at the same step as a scalar would be. It is saved whole,
  /// and always, unless a collection has reductions or a schedule of its own.
  void save_tensor(const std::string& name, const TensorView& tensor,
                   const std::vector<std::string>& collections = {"default"});
  /// Says that the loss is multiplied by `scale` before backward, so that gradients are divided.
  void set_loss_scale(double scale);
  void set_loss_scale(const TensorView& scale);

  /// Whether `trial-analyze --follow --stop` has asked this run to stop. The workers of one job
  /// start to say so after the same training step.
  bool should_stop();
  /// Writes what the flight recorder holds as a trial of its own, and returns its directory, which
  /// is empty on a worker that writes nothing. Throws Error if the recorder is off or empty.
  std::filesystem::path dump();
  /// Waits until every finished step can be read.
  void flush();
  /// Finishes the trial; later calls do nothing. Returns false if something could not be written.
  bool close();

  /// What adapters use; see <tensortap/port.hpp>.
  Port& port() { return *port_; }

 private:
  std::unique_ptr<Run> run_;
  std::unique_ptr<Port> port_;
};

}  // namespace tensortap
