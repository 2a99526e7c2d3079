#pragma once

#include <atomic>
#include <optional>

#include <tensortap/record.hpp>

#include "record/later.hpp"

namespace tensortap {

/// The factor by which the loss is multiplied before backward. Gradients are divided by a scale
/// that the user or a gradient scaler has given. One that is only guessed is saved beside them.
class LossScale {
 public:
  /// Holds until it is declared again. Throws Error if it is known, and not positive and finite.
  void declare(Number scale);
  /// A scaler's, which holds until the next backward pass.
  void set_from_scaler(std::optional<Number> scale) { from_scaler_ = std::move(scale); }
  void begin_step() { guess_ = first_guess() > 0 ? 1 : 0; }
  /// Guesses the scale from the gradient that reaches a loss, unless one is given.
  void observe(const Number& loss_gradient);

  const std::optional<Number>& given() const { return from_scaler_ ? from_scaler_ : declared_; }
  /// 0 if the loss does not seem to be scaled.
  const Number& guess() const { return guess_; }
  /// The first scale that was guessed, or 0. On a GPU that is known a few steps late.
  double first_guess() const { return *first_guess_; }

 private:
  std::optional<Number> declared_;
  std::optional<Number> from_scaler_;
  Number guess_;
  std::shared_ptr<std::atomic<double>> first_guess_ = std::make_shared<std::atomic<double>>();
};

/// Whether gradients must be divided by this scale. 0 stands for none.
inline bool divides(double scale) { return scale > 0 && scale != 1; }

/// Types narrower than float32 become float32, since the scale is there because they underflow.
inline DType unscaled_type(DType dtype) {
  return size_of(dtype) < sizeof(float) ? DType::float32 : dtype;
}

/// A copy of `tensor`, which is in host memory, divided by `scale`.
Array unscaled(const TensorView& tensor, double scale);

/// `record` with its statistics and any inline element divided by `scale`, if that `divides`.
Record unscaled(Record record, double scale);

}  // namespace tensortap
