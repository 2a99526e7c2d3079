#pragma once

#include <optional>

#include <tensortap/tensor_view.hpp>

namespace tensortap {

/// The factor by which the loss was multiplied before backward: declared, or else read off the
/// gradient that reaches the loss.
class LossScale {
 public:
  /// Throws Error unless `scale` is positive and finite.
  void declare(double scale);
  void begin_step() { inferred_ = 1; }
  void observe(double loss_gradient);

  /// Whether the run scales its loss at all.
  bool in_use() const { return declared_ || detected_; }
  double value() const { return declared_.value_or(inferred_); }

 private:
  std::optional<double> declared_;
  double inferred_ = 1;
  bool detected_ = false;
};

/// A copy of `tensor` divided by `scale`. Types narrower than float32 become float32, since the
/// scale is there because they would underflow.
Array unscaled(const TensorView& tensor, double scale);

}  // namespace tensortap
