#include <fmt/format.h>

#include <tensortap/error.hpp>

#include "bindings.hpp"

namespace tensortap::python {
namespace {

/// DLPack's code for each DType, in order.
constexpr std::array<uint8_t, dtype_count> type_codes{2, 2, 2, 4, 10, 12, 0, 0, 0,
                                                      0, 1, 1, 1, 1,  6,  5, 5};

nb::dlpack::dtype dlpack_type(DType dtype) {
  return {type_codes.at(static_cast<size_t>(dtype)), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

}  // namespace

TensorView view_of(const AnyArray& array) {
  if (array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value) {
    throw Error("the array is not in host memory");
  }
  for (int number = 0; number < dtype_count; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (dlpack_type(dtype) != array.dtype()) continue;
    return {
        array.data(), dtype, {array.shape_ptr(), array.ndim()}, {array.stride_ptr(), array.ndim()}};
  }
  throw Error(fmt::format("elements of DLPack type {} with {} bits cannot be saved",
                          array.dtype().code, array.dtype().bits));
}

nb::ndarray<nb::numpy> to_numpy(Array array) {
  if (is_floating(array.dtype) && array.dtype > DType::float16)
    array = Array::float32_of(array.view());
  array.bytes.reserve(1);  // NumPy wants an address even for no elements.
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  auto* owned = new Array(std::move(array));
  const nb::capsule owner(owned,
                          [](void* pointer) noexcept { delete static_cast<Array*>(pointer); });
  return {owned->bytes.data(),      shape.size(), shape.data(), owner, nullptr,
          dlpack_type(owned->dtype)};
}

}  // namespace tensortap::python
