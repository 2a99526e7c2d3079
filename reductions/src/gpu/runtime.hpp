#pragma once

#include <tensortap/gpu.hpp>

#include "tile.hpp"

namespace tensortap::gpu {

/// The most that one launch takes, which bounds the device memory that a stream needs.
inline constexpr uint32_t most_jobs = 2048;
inline constexpr uint32_t most_tiles = 32768;

struct Stream {
  int device;
  void* handle;
};

/// What the rest needs from CUDA. The tests have a second implementation, on the CPU.
/// Every call throws Error if it fails, and none but `free_pinned` waits for a device.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual bool capturing(Stream stream) = 0;
  virtual std::byte* allocate_pinned(size_t bytes) = 0;
  virtual void free_pinned(std::byte* memory) = 0;
  /// Queues the kernel. `jobs` and `results`, one for each, are pinned and outlive the fence.
  virtual std::shared_ptr<Fence> reduce(Stream stream, std::span<const Job> jobs,
                                        Result* results) = 0;
  /// Queues `gather` for `count` elements.
  virtual std::shared_ptr<Fence> copy(Stream stream, const Job& job, int64_t first, int64_t count,
                                      std::byte* out) = 0;
};

/// CUDA, or null if this build or this machine lacks it.
Runtime* cuda_runtime();

/// Puts another runtime in CUDA's place, before any work. It must live as long as the process.
void use_runtime(Runtime* runtime);

}  // namespace tensortap::gpu
