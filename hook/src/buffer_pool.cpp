#include "buffer_pool.hpp"

namespace tensortap {

BufferPool::~BufferPool() { free_idle_down_to(0); }

BufferPool::Buffer BufferPool::take(size_t size) {
  const std::scoped_lock lock(mutex_);
  std::byte* data = nullptr;
  if (const auto idle = idle_.extract(size)) {
    data = idle.mapped();
    idle_bytes_ -= size;
  } else {
    free_idle_down_to(limit_ - std::min(size, limit_));
    data = new std::byte[size];
  }
  in_use_ += size;
  return {data, {this, size}};
}

size_t BufferPool::in_use() const {
  const std::scoped_lock lock(mutex_);
  return in_use_;
}

void BufferPool::give_back(std::byte* data, size_t size) {
  const std::scoped_lock lock(mutex_);
  in_use_ -= size;
  idle_bytes_ += size;
  idle_.emplace(size, data);
  free_idle_down_to(limit_);
}

void BufferPool::free_idle_down_to(size_t total) {
  while (!idle_.empty() && in_use_ + idle_bytes_ > total) {
    const auto largest = idle_.extract(std::prev(idle_.end()));
    idle_bytes_ -= largest.key();
    delete[] largest.mapped();
  }
}

}  // namespace tensortap
