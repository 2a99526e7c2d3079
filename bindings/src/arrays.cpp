#include <fmt/format.h>

#include <bit>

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

std::optional<DType> dtype_of(nb::dlpack::dtype type) {
  for (int number = 0; number < dtype_count; ++number) {
    if (dlpack_type(static_cast<DType>(number)) == type) return static_cast<DType>(number);
  }
  return std::nullopt;
}

TensorView view_of(const AnyArray& any) {
  const auto* on_gpu = std::get_if<OnStream>(&any);
  const DlArray& array = on_gpu != nullptr ? on_gpu->array : std::get<DlArray>(any);
  const bool on_host = array.device_type() == nb::device::cpu::value ||
                       array.device_type() == nb::device::cuda_host::value;
  if (on_host == (on_gpu != nullptr))
    throw Error("an array needs a stream if, and only if, it is on a GPU");
  const std::optional<DType> dtype = dtype_of(array.dtype());
  if (!dtype) {
    throw Error(fmt::format("elements of DLPack type {} with {} bits cannot be saved",
                            array.dtype().code, array.dtype().bits));
  }
  TensorView view{
      array.data(), *dtype, {array.shape_ptr(), array.ndim()}, {array.stride_ptr(), array.ndim()}};
  if (on_gpu != nullptr) {
    view.device = {Device::Type::cuda, array.device_id()};
    view.stream = std::bit_cast<void*>(on_gpu->stream);
  }
  return view;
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
