#pragma once

#include <atomic>
#include <optional>

#include <tensortap/record.hpp>

#include "number.hpp"

namespace tensortap {

/// The factor by which the loss was multiplied before backward: declared, or else read off the
/// gradient that reaches the loss.
class LossScale {
 public:
  /// Throws Error if `scale` is known, and is not positive and finite.
  void declare(Number scale);
  bool declared() const { return declared_.has_value(); }
  void begin_step() { inferred_ = *detected_ ? 1 : 0; }
  void observe(const Number& loss_gradient);

  /// 0 if the run does not scale its loss at all.
  Number value() const { return declared_.value_or(inferred_); }

 private:
  std::optional<Number> declared_;
  Number inferred_;
  /// Set by whichever thread works out the first scale.
  std::shared_ptr<std::atomic<bool>> detected_ = std::make_shared<std::atomic<bool>>();
};

/// Whether gradients must be divided by this value of a LossScale.
inline bool divides(double scale) { return scale > 0 && scale != 1; }

/// Types narrower than float32 become float32, since the scale is there because they underflow.
inline DType unscaled_type(DType dtype) {
  return size_of(dtype) < sizeof(float) ? DType::float32 : dtype;
}

/// A copy of `tensor`, which is in host memory, divided by `scale`.
Array unscaled(const TensorView& tensor, double scale);

/// Divides what a gradient's record holds by `scale`, if that `divides`.
void unscale(Record& record, double scale);

}  // namespace tensortap
