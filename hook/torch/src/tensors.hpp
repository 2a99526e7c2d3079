// Hands LibTorch tensors of every kind to the hook.
#pragma once

#include <tensortap/port.hpp>
#include <tensortap/torch.hpp>

namespace tensortap {

/// While this lives, the adapter's own operators are neither traced nor differentiated.
struct Unobserved {
  at::DisableRecordFunctionGuard untraced;
  at::NoGradGuard no_gradients;
};

/// The same logical values in a form that `view_of` takes. Usually that is `tensor` itself.
at::Tensor viewable(at::Tensor tensor);

struct NamedTensor {
  TensorId id;
  at::Tensor tensor;
  bool frozen = false;
};

/// Records those that are defined and due, with one launch for each GPU. Never throws.
void record_tensors(Port& port, std::span<const NamedTensor> tensors);

inline void record_tensor(Port& port, TensorId id, const at::Tensor& tensor) {
  record_tensors(port, std::array{NamedTensor{id, tensor}});
}

}  // namespace tensortap
