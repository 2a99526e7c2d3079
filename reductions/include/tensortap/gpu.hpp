// Work on a GPU that the calling thread never waits for.
#pragma once

#include <memory>
#include <utility>

#include <tensortap/stats.hpp>

namespace tensortap {

/// Whether this build has CUDA, and the machine has a driver and GPUs that it can use.
bool gpu_available();

/// Whether the tensor's stream is being recorded into a CUDA graph, which no work may be added to.
bool in_graph_capture(const TensorView& tensor);

/// Whether both tensors are on one GPU and one stream.
inline bool share_a_stream(const TensorView& a, const TensorView& b) {
  return a.on_gpu() && b.on_gpu() && a.device.index == b.device.index && a.stream == b.stream;
}

/// A point in a stream's work. Any thread may ask about it.
class Fence {
 public:
  virtual ~Fence() = default;
  /// True also if the work has failed, so that `wait` would return at once.
  virtual bool done() = 0;
  /// Throws Error if the work has failed.
  virtual void wait() = 0;
};

/// Statistics that a GPU is computing. Dropping them unread is safe.
class PendingStats {
 public:
  /// Waits for them.
  Stats get() const;
  /// Waits too, and gives the first 8 bytes of the first element.
  uint64_t first_element() const;
  const std::shared_ptr<Fence>& fence() const { return fence_; }

 private:
  friend std::vector<PendingStats> launch_stats(std::span<const TensorView>,
                                                std::span<const StatsOptions>);
  PendingStats() = default;

  std::shared_ptr<Fence> fence_;
  /// A result in pinned memory.
  std::shared_ptr<const void> result_;
  int64_t count_ = 0;
  size_t width_ = 0;
  bool product_ = false;
};

/// Queues one kernel, on their stream, for tensors that share a device and a stream. They may be
/// overwritten or freed in that stream's order as soon as this returns. The results equal the
/// CPU's within rounding, have the same checksum, and repeat from run to run.
std::vector<PendingStats> launch_stats(std::span<const TensorView> tensors,
                                       std::span<const StatsOptions> options);

/// Like `copy_elements`, but queued on the tensor's stream. `out` must be pinned memory.
std::shared_ptr<Fence> launch_copy(const TensorView& tensor, int64_t first, int64_t count,
                                   void* out);

/// Host memory that every GPU can write. Freeing it may wait for them.
std::byte* allocate_pinned(size_t bytes);
void free_pinned(std::byte* memory);

}  // namespace tensortap
