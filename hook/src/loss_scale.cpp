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

void LossScale::declare(Number scale) {
  if (scale.known() && !(std::isfinite(scale.get()) && scale.get() > 0)) {
    throw Error(fmt::format("the loss scale must be positive and finite, not {}", scale.get()));
  }
  declared_ = std::move(scale);
}

void LossScale::observe(const Number& loss_gradient) {
  const auto infer = [so_far = inferred_, loss_gradient, detected = detected_] {
    const double gradient = loss_gradient.get();
    const bool plausible = *detected ? gradient > 1 : gradient >= least_detected_scale;
    const std::optional<double> scale = plausible ? scale_behind(gradient) : std::nullopt;
    if (scale && !detected->exchange(true)) {
      warn(
          fmt::format("the loss is scaled by {}, so gradients are saved divided by the scale; "
                      "set_loss_scale(1) saves them as they are",
                      *scale));
    }
    return std::max(so_far.get(), scale.value_or(*detected ? 1 : 0));
  };
  inferred_ =
      Number::from(inferred_.known() && loss_gradient.known(), loss_gradient.fence(), infer);
}

void unscale(Record& record, double scale) {
  if (!divides(scale)) return;
  record.stats.scale(1 / scale);
  if (record.whole == 0) return;
  if (record.is_inline() && record.stats.count == 1) {
    copy_elements(unscaled({&record.element, record.dtype}, scale).view(), 0, 1, &record.element);
  }
  record.dtype = unscaled_type(record.dtype);
}

Array unscaled(const TensorView& tensor, double scale) {
  Array array = unscaled_type(tensor.dtype) != tensor.dtype ? Array::float32_of(tensor)
                                                            : Array::copy_of(tensor);
  if (array.dtype == DType::float64 || array.dtype == DType::complex128) {
    divide<double>(array, scale);
  } else {
    divide<float>(array, scale);
  }
  return array;
}

}  // namespace tensortap
