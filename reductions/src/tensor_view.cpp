#include <tensortap/tensor_view.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <numeric>

#include <tensortap/error.hpp>
#include <tensortap/gpu.hpp>

#include "kernels.hpp"

namespace tensortap {

int64_t TensorView::count() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

bool TensorView::contiguous() const {
  int64_t expected = 1;
  for (size_t dim = strides.size(); dim-- > 0;) {
    if (shape[dim] != 1 && strides[dim] != expected) return false;
    expected *= shape[dim];
  }
  return true;
}

void TensorView::check() const {
  if (shape.size() > max_rank) {
    throw Error(fmt::format("a tensor may have {} dimensions, not {}", max_rank, shape.size()));
  }
  if (!strides.empty() && strides.size() != shape.size()) {
    throw Error(fmt::format("{} strides for {} dimensions", strides.size(), shape.size()));
  }
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw Error(fmt::format("the shape [{}] has a negative size", fmt::join(shape, ", ")));
  }
  if (data == nullptr && count() > 0) throw Error("the tensor has elements but no data");
}

std::vector<double> to_doubles(const TensorView& tensor) {
  const Array dense = Array::copy_of(tensor);
  std::vector<double> values(tensor.count());
  widen(tensor.dtype, dense.bytes.data(), values.size(), values.data());
  return values;
}

Array Array::float32_of(const TensorView& tensor) {
  const Array dense = copy_of(tensor);
  Array array{DType::float32, dense.shape, std::vector<std::byte>(tensor.count() * sizeof(float))};
  widen(tensor.dtype, dense.bytes.data(), tensor.count(),
        reinterpret_cast<float*>(array.bytes.data()));
  return array;
}

Array Array::copy_of(const TensorView& tensor) {
  tensor.check();
  Array array{tensor.dtype,
              {tensor.shape.begin(), tensor.shape.end()},
              std::vector<std::byte>(tensor.count() * size_of(tensor.dtype))};
  if (!tensor.on_gpu() || array.bytes.empty()) {
    copy_elements(tensor, 0, tensor.count(), array.bytes.data());
    return array;
  }
  const std::unique_ptr<std::byte, decltype(&free_pinned)> pinned(
      allocate_pinned(array.bytes.size()), free_pinned);
  launch_copy(tensor, 0, tensor.count(), pinned.get())->wait();
  std::copy_n(pinned.get(), array.bytes.size(), array.bytes.begin());
  return array;
}

}  // namespace tensortap
