#pragma once

#include <atomic>

#include "backward.hpp"
#include "forward_tracer.hpp"
#include "operator_watch.hpp"
#include "optimizers.hpp"

namespace tensortap {

/// Turns the operators and autograd callbacks of one step into the port's events, and hands over
/// what the answers ask for.
///
/// A model is called when an operator first uses one of its parameters. An update begins when an
/// operator changes a parameter in place, after a backward pass. Callbacks that outlive the step in
/// an autograd graph hold a weak pointer, and do nothing.
class StepEvents : public OperatorListener, public std::enable_shared_from_this<StepEvents> {
 public:
  StepEvents(Port& port, ModelIndex& models, WrappedOptimizers& optimizers, const Answer& answer);

  /// Starts listening. A shared_ptr must own this by then.
  void begin();
  void finish(const Answer& answer);
  /// Adds to an exception's fact the layer that is running, or whose operator has thrown.
  void describe_failure(Fact& exception) const;

  void record_loss(const at::Tensor& loss, const std::string& name);
  void record_gradients_again();
  void record_output(const at::Tensor& output);
  void tap(const std::string& name, const at::Tensor& tensor);

  void operator_starts(std::string_view name, std::span<const at::Tensor> inputs) override;
  void operator_ended(std::span<const at::Tensor> outputs) override;
  bool has_seen_enough() const override { return all_updated_; }

 private:
  size_t index_of(const StateTensor& state) const { return &state - models_.tensors().data(); }
  void follow(const Answer& answer);
  void follow_state(std::string_view name, std::span<const at::Tensor> inputs);
  void model_called(size_t model);
  void listen_to(const StateTensor& parameter);
  void record_layer_output(const LayerTensor& ids, const at::Tensor& output);
  /// With `early`, no parameter's gradient has been touched yet.
  void backward_runs(bool early);
  /// Shows the hook the last gradient of each model and optimizer.
  void show_old_gradients();
  /// Takes the gradients of the models that the step's backward passes have reached.
  void backward_ended();
  void parameter_changes(const StateTensor& parameter);
  /// Whether each model that can learn has had an update.
  bool every_model_updated() const;

  Port& port_;
  ModelIndex& models_;
  WrappedOptimizers& optimizers_;
  Roles due_;
  Roles due_at_first_;
  bool trains_;
  ForwardTracer tracer_;
  bool tracing_ = false;
  bool model_seen_ = false;
  int exceptions_ = std::uncaught_exceptions();
  std::optional<Fact> failure_;
  /// For each of `ModelIndex::tensors()`.
  std::vector<std::optional<OnAccumulate>> listeners_;
  /// For each model: whether a backward pass has added to its gradients, and whether it was
  /// updated.
  std::vector<std::atomic<bool>> reached_;
  std::vector<bool> updated_;
  /// The backward pass whose end is awaited.
  std::atomic<int> awaited_pass_ = -1;
  /// The optimizers that have updated, wrapped or not.
  std::set<size_t> stepped_;
  bool all_updated_ = false;
};

}  // namespace tensortap
