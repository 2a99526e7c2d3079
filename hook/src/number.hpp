#pragma once

#include <future>

#include <tensortap/gpu.hpp>

namespace tensortap {

/// A number that may still be on its way from a GPU. Only background threads ask for such a one.
class Number {
 public:
  Number(double value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)

  /// The only element of `tensor`. Throws Error if it has more or fewer.
  static Number of(const TensorView& tensor);
  static Number of(const TensorView& tensor, Statistic statistic);

  /// What `compute` returns: called now if `inputs_known`, and otherwise by the first `get`.
  static Number from(bool inputs_known, std::shared_ptr<Fence> fence, auto compute) {
    if (inputs_known) return compute();
    Number number;
    number.later_ = std::async(std::launch::deferred, std::move(compute)).share();
    number.fence_ = std::move(fence);
    return number;
  }

  bool known() const { return !later_.valid(); }
  /// Waits if need be.
  double get() const { return known() ? value_ : later_.get(); }
  /// What `get` would wait for, if anything.
  const std::shared_ptr<Fence>& fence() const { return fence_; }

 private:
  double value_;
  std::shared_future<double> later_;
  std::shared_ptr<Fence> fence_;
};

}  // namespace tensortap
