#include "record/host_copy.hpp"

#include <thread>

namespace tensortap {

HostCopy::HostCopy(const TensorView& tensor, std::shared_ptr<Pools> pools)
    : pools_(std::move(pools)),
      dtype_(tensor.dtype),
      shape_(tensor.shape.begin(), tensor.shape.end()),
      buffer_((tensor.on_gpu() ? pools_->pinned : pools_->plain)
                  .take(std::max<size_t>(tensor.count() * size_of(dtype_), 1))) {
  if (!tensor.on_gpu()) {
    copy_elements(tensor, 0, tensor.count(), buffer_.get());
  } else if (tensor.count() > 0) {
    fence_ = launch_copy(tensor, 0, tensor.count(), buffer_.get());
  }
}

HostCopy::~HostCopy() {
  while (fence_ && !fence_->done()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

TensorView HostCopy::view() const {
  if (fence_) fence_->wait();
  return {buffer_.get(), dtype_, shape_};
}

}  // namespace tensortap
