#pragma once

#include "model_index.hpp"

namespace tensortap {

/// The wrapped optimizers.
class Optimizers {
 public:
  void add(torch::optim::Optimizer& optimizer);
  size_t size() const { return optimizers_.size(); }
  /// The number of the optimizer that updates `parameter`, if one does.
  std::optional<size_t> owner_of(const at::Tensor& parameter) const;

  /// Tells the hook each parameter's optimizer, if their number has changed.
  void describe_parameters(Hook& hook, const ModelIndex& models);
  void record_learning_rates(Hook& hook, size_t optimizer) const;
  /// Records the tensors that LibTorch's own optimizers keep for each parameter.
  void record_state(Hook& hook, const ModelIndex& models) const;

 private:
  std::vector<torch::optim::Optimizer*> optimizers_;
  size_t described_ = 0;
};

}  // namespace tensortap
