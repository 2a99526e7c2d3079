#pragma once

#include "record/open_step.hpp"

namespace tensortap {

/// Makes the mean of a loss's parts the loss that the loop would log for the step.
///
/// With four micro-batches, a loop either records each loss and calls backward on a quarter of it,
/// or divides first and records the quarter, as the Hugging Face Trainer does. The gradient that
/// reaches each part tells the two apart.
class LossParts {
 public:
  /// Some trainers multiply each rank's share of the loss by `world_size`, to undo DDP's averaging.
  LossParts(OpenStep& step, int world_size) : step_(step), world_size_(world_size) {}

  void clear() { parts_.clear(); }
  /// Takes note of the single number in this row, which the autograd node `node` made, and returns
  /// the number by which `add_gradient` knows it.
  uint32_t add(size_t row, std::string_view node);
  void add_gradient(uint32_t number, const Number& gradient);
  /// Scales the parts, and drops those that no backward pass used where others were used. The
  /// gradients are multiplied by `loss_scale`, or by nothing if that is 0.
  void weigh(const Number& loss_scale);

 private:
  struct Part {
    size_t row;
    /// It is itself an average over its micro-batch, and so no share of a larger sum.
    bool average;
    std::optional<Number> gradient{};
  };

  void weigh_one_loss(std::vector<const Part*> parts, const Number& loss_scale);

  OpenStep& step_;
  int world_size_;
  std::vector<Part> parts_;
};

}  // namespace tensortap
