#include "loss_scale.hpp"

#include <fmt/format.h>

#include <cmath>

#include <tensortap/error.hpp>

namespace tensortap {
namespace {

/// A smaller factor is taken for a weight on the loss, until a scale has been seen.
constexpr double least_detected_scale = 1024;
constexpr int most_micro_batches = 64;

/// A scale is a power of two. The loss may also be divided by a number of micro-batches, whose odd
/// part can be told from the scale.
std::optional<double> scale_behind(double gradient) {
  for (int odd = 1; odd < most_micro_batches; odd += 2) {
    const double scale = std::exp2(std::round(std::log2(gradient * odd)));
    if (std::abs(gradient * odd / scale - 1) < 1e-6) return scale;
  }
  return std::nullopt;
}

template <typename T>
void divide(Array& array, double scale) {
  const std::span values(reinterpret_cast<T*>(array.bytes.data()), array.bytes.size() / sizeof(T));
  for (T& value : values) value /= static_cast<T>(scale);
}

}  // namespace

void LossScale::declare(double scale) {
  if (!std::isfinite(scale) || scale <= 0) {
    throw Error(fmt::format("the loss scale must be positive and finite, not {}", scale));
  }
  declared_ = scale;
}

void LossScale::observe(double loss_gradient) {
  if (declared_ || !(loss_gradient > 1) || (!detected_ && loss_gradient < least_detected_scale))
    return;
  const std::optional<double> scale = scale_behind(loss_gradient);
  if (!scale) return;
  if (!detected_) {
    warn(
        fmt::format("the loss is scaled by {}, so gradients are saved divided by the scale; "
                    "set_loss_scale(1) saves them as they are",
                    *scale));
  }
  detected_ = true;
  inferred_ = std::max(inferred_, *scale);
}

Array unscaled(const TensorView& tensor, double scale) {
  Array array =
      size_of(tensor.dtype) < sizeof(float) ? Array::float32_of(tensor) : Array::copy_of(tensor);
  if (array.dtype == DType::float64 || array.dtype == DType::complex128) {
    divide<double>(array, scale);
  } else {
    divide<float>(array, scale);
  }
  return array;
}

}  // namespace tensortap
