#pragma once

#include <tensortap/gpu.hpp>

#include "pipeline/buffer_pool.hpp"

namespace tensortap {

/// A row-major copy of a tensor in host memory, which a GPU may still be filling.
class HostCopy {
 public:
  /// The memory that copies reuse. It lives until the last of them goes.
  struct Pools {
    explicit Pools(size_t limit) : plain(limit, false), pinned(limit, true) {}
    BufferPool plain;
    BufferPool pinned;
  };

  /// Does not wait for a GPU.
  HostCopy(const TensorView& tensor, std::shared_ptr<Pools> pools);
  /// Waits, since the memory must not be reused while it is being filled.
  ~HostCopy();
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;

  /// Waits for the elements. Valid while this lives.
  TensorView view() const;
  const std::shared_ptr<Fence>& fence() const { return fence_; }
  size_t bytes() const { return BufferPool::bytes(buffer_).size(); }

 private:
  std::shared_ptr<Pools> pools_;
  DType dtype_;
  Shape shape_;
  BufferPool::Buffer buffer_;
  std::shared_ptr<Fence> fence_;
};

}  // namespace tensortap
