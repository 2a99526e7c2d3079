#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>

namespace tensortap {

/// Staging memory. Buffers are reused, because a fresh page costs more than filling it.
class BufferPool {
 public:
  struct Return {
    BufferPool* pool;
    size_t size;
    void operator()(std::byte* data) const { pool->give_back(data, size); }
  };
  /// Goes back to the pool, which must outlive it, when it is destroyed.
  using Buffer = std::unique_ptr<std::byte, Return>;

  /// Idle buffers are freed rather than let the total pass `limit`.
  BufferPool(size_t limit, bool pinned) : limit_(limit), pinned_(pinned) {}
  ~BufferPool();
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  Buffer take(size_t size);
  /// From now on nothing is freed, since freeing pinned memory would wait for a stuck GPU.
  void stop_freeing() { freeing_ = false; }
  /// The bytes that have been taken and not returned.
  size_t in_use() const;

  static std::span<std::byte> bytes(const Buffer& buffer) {
    return {buffer.get(), buffer.get_deleter().size};
  }

 private:
  void give_back(std::byte* data, size_t size);
  /// Frees without the lock, since freeing pinned memory waits for the GPU.
  void free_idle_down_to(size_t total);

  mutable std::mutex mutex_;
  size_t limit_;
  bool pinned_;
  std::atomic<bool> freeing_ = true;
  size_t in_use_ = 0;
  size_t idle_bytes_ = 0;
  std::multimap<size_t, std::byte*> idle_;
};

}  // namespace tensortap
