#pragma once

#include <atomic>

#include "backward.hpp"
#include "forward_tracer.hpp"
#include "operator_watch.hpp"
#include "optimizers.hpp"

namespace tensortap {

/// Captures one step at which something is due, each tensor at the moment that defines it.
///
/// Weights are taken when the forward pass first uses one, gradients when a backward pass returns,
/// learning rates when the update begins, and optimizer state at the end. Callbacks that outlive
/// the step in an autograd graph hold a weak pointer, and do nothing.
class StepCapture : public OperatorListener, public std::enable_shared_from_this<StepCapture> {
 public:
  StepCapture(Hook& hook, ModelIndex& models, Optimizers& optimizers, LayerIds& layer_ids);

  /// Starts listening. A shared_ptr must own the capture by then.
  void begin();
  void finish();

  void record_loss(const at::Tensor& loss, const std::string& name);
  void record_gradients();
  void record_output(const at::Tensor& output);
  void tap(const std::string& name, const at::Tensor& tensor);

  void operator_starts(std::string_view name, std::span<const at::Tensor> inputs) override;
  void operator_ended(std::span<const at::Tensor> outputs) override;
  bool has_seen_enough() const override { return over(); }

 private:
  /// What has happened to one of `ModelIndex::tensors()` in this step.
  struct Progress {
    std::optional<OnAccumulate> listener;
    bool updated = false;
  };

  Progress& progress(const StateTensor& state) {
    return progress_[&state - models_.tensors().data()];
  }
  void follow_state(std::string_view name, std::span<const at::Tensor> inputs);
  void listen_to(const StateTensor& parameter);
  void record_weights();
  void record_layer_output(const LayerIds::Ids& ids, const at::Tensor& output);
  /// Shows the hook the last gradient of each model and optimizer, before a pass adds to them.
  void show_old_gradients();
  void await_end_of_backward();
  void update_begins(const StateTensor& parameter);
  /// Once every optimizer has begun its update, what follows is a closure's second evaluation.
  bool over() const { return optimizers_.size() > 0 && stepped_.size() == optimizers_.size(); }

  Hook& hook_;
  ModelIndex& models_;
  Optimizers& optimizers_;
  Roles due_;
  ForwardTracer tracer_;
  bool tracing_ = false;
  std::vector<Progress> progress_;
  bool weights_recorded_ = false;
  /// The backward pass whose end is awaited.
  std::atomic<int> awaited_pass_ = -1;
  std::set<size_t> stepped_;
  std::set<std::string> losses_;
};

}  // namespace tensortap
