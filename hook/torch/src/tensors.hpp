// Hands LibTorch tensors of every kind to the hook.
#pragma once

#include <tensortap/torch.hpp>

namespace tensortap {

/// While this lives, the adapter's own operators are neither traced nor differentiated.
struct Unobserved {
  at::DisableRecordFunctionGuard untraced;
  at::NoGradGuard no_gradients;
};

/// The same logical values in a form that `view_of` takes. Usually that is `tensor` itself.
at::Tensor dense_on_host(at::Tensor tensor);

/// Records `tensor` if it is due. Never throws.
void record_tensor(Hook& hook, TensorId id, const at::Tensor& tensor, bool frozen = false);

}  // namespace tensortap
