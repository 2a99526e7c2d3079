#include "runtime.hpp"

namespace tensortap::gpu {

Runtime* cuda_runtime() { return nullptr; }

}  // namespace tensortap::gpu
