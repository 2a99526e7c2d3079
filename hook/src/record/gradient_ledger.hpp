#pragma once

#include "record/open_step.hpp"

namespace tensortap {

/// A set of optimizers: bit n stands for the one numbered n.
using Optimizers = uint64_t;
constexpr Optimizers only(size_t optimizer) { return Optimizers{1} << optimizer % 64; }

/// Knows which optimizer uses each gradient, so that a step keeps the gradients that its updates
/// used. In a GAN, for instance, the generator's backward pass also fills the discriminator's.
class GradientLedger {
 public:
  GradientLedger(OpenStep& step, const TensorRegistry& tensors) : step_(step), tensors_(tensors) {}

  void assign(TensorId gradient, size_t optimizer);
  void begin_step(bool gradients_due);
  void update_began(size_t optimizer) { updated_ |= only(optimizer); }

  /// Whether an update of this step has used the gradient, so that no later value replaces it.
  bool used(TensorId gradient) const { return (owners_of(gradient) & updated_) != 0; }
  /// Whether `end_step` may yet take the gradient out of the step.
  bool in_doubt(TensorId gradient) const;

  /// Notes the l1 norm of what a gradient held when a backward pass began.
  void add_old_gradient(TensorId gradient, const Number& size);
  /// Marks the entry as accumulated if no backward pass of the step found the gradient cleared.
  void mark_if_never_cleared(Entry& entry) const;

  /// Whether the step has none of the optimizer's gradients, even after taking in those that the
  /// step before left for it.
  bool lacks_gradients(size_t optimizer, int64_t global_step);
  /// If the step had an update, sets other optimizers' gradients aside for their own steps.
  void end_step();
  /// Frees the gradients that were set aside.
  void clear() { set_aside_.clear(); }

 private:
  Optimizers owners_of(TensorId gradient) const {
    const auto number = static_cast<size_t>(gradient);
    return number < owners_.size() ? owners_[number] : 0;
  }

  OpenStep& step_;
  const TensorRegistry& tensors_;
  std::vector<Optimizers> owners_;
  Optimizers known_ = 0;
  Optimizers updated_ = 0;
  /// For the few gradients that are watched: the least that a backward pass of the step found.
  std::vector<std::pair<TensorId, Number>> old_sizes_;
  struct SetAside {
    Entry entry;
    Shape sizes;
  };
  std::map<TensorId, SetAside> set_aside_;
};

}  // namespace tensortap
