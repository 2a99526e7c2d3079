#include "pipeline/buffer_pool.hpp"

#include <tensortap/gpu.hpp>

namespace tensortap {

BufferPool::~BufferPool() { free_idle_down_to(0); }

BufferPool::Buffer BufferPool::take(size_t size) {
  std::unique_lock lock(mutex_);
  const auto idle = idle_.extract(size);
  if (idle) idle_bytes_ -= size;
  lock.unlock();
  if (!idle) free_idle_down_to(limit_ - std::min(size, limit_));
  std::byte* data = idle ? idle.mapped() : pinned_ ? allocate_pinned(size) : new std::byte[size];
  lock.lock();
  in_use_ += size;
  return {data, {this, size}};
}

size_t BufferPool::in_use() const {
  const std::scoped_lock lock(mutex_);
  return in_use_;
}

void BufferPool::give_back(std::byte* data, size_t size) {
  {
    const std::scoped_lock lock(mutex_);
    in_use_ -= size;
    idle_bytes_ += size;
    idle_.emplace(size, data);
  }
  free_idle_down_to(limit_);
}

void BufferPool::free_idle_down_to(size_t total) {
  while (freeing_) {
    std::unique_lock lock(mutex_);
    if (idle_.empty() || in_use_ + idle_bytes_ <= total) return;
    const auto largest = idle_.extract(std::prev(idle_.end()));
    idle_bytes_ -= largest.key();
    lock.unlock();
    if (pinned_) {
      free_pinned(largest.mapped());
    } else {
      delete[] largest.mapped();
    }
  }
}

}  // namespace tensortap
