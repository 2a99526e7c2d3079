#include "record/loss_scale.hpp"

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
  if (given()) return;
  const auto guess = [first = first_guess_](double so_far, double gradient) {
    const bool plausible = *first > 0 ? gradient > 1 : gradient >= least_detected_scale;
    const std::optional<double> scale = plausible ? scale_behind(gradient) : std::nullopt;
    if (scale && *first == 0) *first = *scale;
    return std::max(so_far, scale.value_or(*first > 0 ? 1 : 0));
  };
  guess_.settle();
  guess_ = once_known(guess, guess_, loss_gradient);
}

Record unscaled(Record record, double scale) {
  if (!divides(scale)) return record;
  record.stats.scale(1 / scale);
  if (record.whole == 0) return record;
  if (record.is_inline() && record.stats.count == 1) {
    const Array divided = unscaled(TensorView{&record.element, record.dtype}, scale);
    copy_elements(divided.view(), 0, 1, &record.element);
  }
  record.dtype = unscaled_type(record.dtype);
  return record;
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
