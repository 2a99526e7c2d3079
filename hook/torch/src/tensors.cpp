#include "tensors.hpp"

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

/// Whether the tensor's memory holds its values as they are.
bool is_plain(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor() && dtype_of(tensor);
}

void record_unusual(Hook& hook, TensorId id, const at::Tensor& tensor, bool frozen) {
  const Unobserved unobserved;
  const bool sparse = tensor.layout() != at::kStrided && !tensor.is_mkldnn();
  if (tensor.is_meta()) {
    hook.report(Note::Kind::not_observed, hook.name_of(id) + ": a meta tensor has no values");
  } else if (tensor.is_nested()) {
    for (const at::Tensor& part : tensor.unbind()) record_tensor(hook, id, part);
  } else if (!sparse || (hook.request(id).whole && tensor.numel() <= most_densified_elements)) {
    hook.record(id, view_of(dense_on_host(tensor)), frozen);
  } else {
    if (hook.request(id).whole) {
      hook.report(Note::Kind::not_observed,
                  hook.name_of(id) + ": the elements of so large a sparse tensor");
    }
    const at::Tensor merged = tensor.detach().to_sparse().coalesce();
    hook.record_sparse(id, view_of(dense_on_host(merged.values())),
                       view_of(dense_on_host(merged.indices())), tensor.sizes());
  }
}

}  // namespace

TensorView view_of(const at::Tensor& tensor) {
  const std::optional<DType> dtype = dtype_of(tensor);
  if (!dtype || !is_plain(tensor))
    throw Error("only a dense tensor in host memory has a view, not a " + tensor.toString());
  return {tensor.const_data_ptr(), *dtype, tensor.sizes(), tensor.strides()};
}

at::Tensor dense_on_host(at::Tensor tensor) {
  const Unobserved unobserved;
  if (tensor.is_quantized()) tensor = tensor.dequantize();
  if (tensor.layout() != at::kStrided) tensor = tensor.to_dense();
  if (tensor._is_zerotensor()) tensor = at::zeros(tensor.sizes(), tensor.options());
  if (!dtype_of(tensor)) tensor = tensor.to(tensor.is_complex() ? at::kComplexFloat : at::kFloat);
  return tensor.cpu().resolve_conj().resolve_neg();
}

void record_tensor(Hook& hook, TensorId id, const at::Tensor& tensor, bool frozen) {
  if (!tensor.defined() || !hook.request(id).due) return;
  hook.guard(hook.name_of(id), [&] {
    if (is_plain(tensor)) return hook.record(id, view_of(tensor), frozen);
    record_unusual(hook, id, tensor, frozen);
  });
}

}  // namespace tensortap
