#include "tensors.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/version.h>

#include <tensortap/gpu.hpp>

// Before 2.12, only a CUDA build's own headers lead from a stream to its handle.
#define TENSORTAP_HAS_NATIVE_HANDLE (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 212)
#if !TENSORTAP_HAS_NATIVE_HANDLE && \
    __has_include(<c10/cuda/impl/cuda_cmake_macros.h>) && __has_include(<cuda_runtime_api.h>)
#include <c10/cuda/CUDAStream.h>
#define TENSORTAP_HAS_CUDA_STREAM 1
#endif

namespace tensortap {
namespace {

/// A sparse tensor whose elements are asked for is saved dense up to this size.
constexpr int64_t most_densified_elements = int64_t{1} << 26;

std::optional<DType> dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble:
      return DType::float64;
    case at::kFloat:
      return DType::float32;
    case at::kHalf:
      return DType::float16;
    case at::kBFloat16:
      return DType::bfloat16;
    case at::kFloat8_e4m3fn:
      return DType::float8_e4m3fn;
    case at::kFloat8_e5m2:
      return DType::float8_e5m2;
    case at::kChar:
      return DType::int8;
    case at::kShort:
      return DType::int16;
    case at::kInt:
      return DType::int32;
    case at::kLong:
      return DType::int64;
    case at::kByte:
      return DType::uint8;
    case at::kUInt16:
      return DType::uint16;
    case at::kUInt32:
      return DType::uint32;
    case at::kUInt64:
      return DType::uint64;
    case at::kBool:
      return DType::boolean;
    case at::kComplexFloat:
      return DType::complex64;
    case at::kComplexDouble:
      return DType::complex128;
    default:
      return std::nullopt;
  }
}

/// The stream that this thread's operators use on a GPU, if our kernels can run there too.
std::optional<void*> current_stream(c10::Device device) {
  if (!device.is_cuda() || !gpu_available()) return std::nullopt;
#if TENSORTAP_HAS_NATIVE_HANDLE
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device).native_handle();
#elif defined(TENSORTAP_HAS_CUDA_STREAM)
  return c10::cuda::getCurrentCUDAStream(device.index()).stream();
#else
  return std::nullopt;
#endif
}

bool is_reachable(const at::Tensor& tensor) {
  return tensor.is_cpu() || current_stream(tensor.device());
}

/// Whether the tensor's memory holds its values as they are.
bool is_plain(const at::Tensor& tensor) {
  return is_reachable(tensor) && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor() && dtype_of(tensor);
}

void record_unusual(Port& port, TensorId id, const at::Tensor& tensor, bool frozen) {
  const Unobserved unobserved;
  const bool sparse = tensor.layout() != at::kStrided && !tensor.is_mkldnn();
  if (tensor.is_meta()) {
    port.report(Note::Kind::not_observed, port.info_of(id).name + ": a meta tensor has no values");
  } else if (tensor.is_nested()) {
    for (const at::Tensor& part : tensor.unbind()) record_tensor(port, id, part);
  } else if (!sparse || (port.request(id).whole && tensor.numel() <= most_densified_elements)) {
    const at::Tensor dense = viewable(tensor);
    port.record(std::array{Handover{id, view_of(dense), frozen}});
  } else {
    if (port.request(id).whole) {
      port.report(Note::Kind::not_observed,
                  port.info_of(id).name + ": the elements of so large a sparse tensor");
    }
    const at::Tensor merged = tensor.detach().to_sparse().coalesce();
    port.record_sparse(id, view_of(viewable(merged.values())), view_of(viewable(merged.indices())),
                       tensor.sizes());
  }
}

}  // namespace

TensorView view_of(const at::Tensor& tensor) {
  const std::optional<DType> dtype = dtype_of(tensor);
  if (!dtype || !is_plain(tensor))
    throw Error("this kind of tensor has no view: " + tensor.toString());
  TensorView view{tensor.const_data_ptr(), *dtype, tensor.sizes(), tensor.strides()};
  if (const std::optional<void*> stream = current_stream(tensor.device())) {
    view.device = {Device::Type::cuda, tensor.device().index()};
    view.stream = *stream;
  }
  return view;
}

at::Tensor viewable(at::Tensor tensor) {
  const Unobserved unobserved;
  if (tensor.is_quantized()) tensor = tensor.dequantize();
  if (tensor.layout() != at::kStrided) tensor = tensor.to_dense();
  if (tensor._is_zerotensor()) tensor = at::zeros(tensor.sizes(), tensor.options());
  if (!dtype_of(tensor)) tensor = tensor.to(tensor.is_complex() ? at::kComplexFloat : at::kFloat);
  return (is_reachable(tensor) ? tensor : tensor.cpu()).resolve_conj().resolve_neg();
}

void record_tensors(Port& port, std::span<const NamedTensor> tensors) {
  c10::SmallVector<Handover, 1> plain;
  for (const NamedTensor& named : tensors) {
    if (!named.tensor.defined() || !port.request(named.id).due) continue;
    port.guard(port.info_of(named.id).name, [&] {
      if (!is_plain(named.tensor))
        return record_unusual(port, named.id, named.tensor, named.frozen);
      plain.push_back({named.id, view_of(named.tensor), named.frozen});
    });
  }
  if (!plain.empty()) port.record(plain);
}

}  // namespace tensortap
