#pragma once

#include "model_index.hpp"

namespace tensortap {

/// The wrapped optimizers.
class WrappedOptimizers {
 public:
  /// Returns false if it is there already.
  bool add(torch::optim::Optimizer& optimizer);
  size_t size() const { return optimizers_.size(); }

  /// Tells the hook each parameter's optimizer, if the models or the optimizers have changed.
  void assign_parameters(Port& port, const ModelIndex& models, bool models_changed);
  /// The number of the optimizer that updates this one of the models' tensors, if one does.
  std::optional<size_t> owner_of(size_t tensor) const { return owners_[tensor]; }

  void record_learning_rates(Port& port, size_t optimizer) const;
  /// Records the tensors that LibTorch's own optimizers keep for each parameter.
  void record_state(Port& port, const ModelIndex& models, size_t optimizer) const;

 private:
  std::vector<torch::optim::Optimizer*> optimizers_;
  /// How many parameters they had at the last assignment.
  size_t assigned_ = 0;
  std::vector<std::optional<size_t>> owners_;
};

}  // namespace tensortap
