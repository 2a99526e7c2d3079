// The threads' choreography. All the arithmetic is in tile.hpp.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "runtime.hpp"

namespace tensortap::gpu {

inline constexpr int block_threads = block_warps * warp_lanes;

/// One stream's device memory. Launches on a stream run one after another, so they can share it.
struct Scratch {
  /// How many of each job's tiles are finished. Zero between launches.
  unsigned finished[most_jobs];
  Job jobs[most_jobs];
  Partial partials[most_tiles];
};

alignas(16) __device__ const auto device_keys = checksum_keys;

struct Add {
  __device__ Partial operator()(const Partial& a, const Partial& b) const { return a + b; }
};

/// Reads what another block wrote, past this multiprocessor's cache.
__device__ inline Partial load_coherently(const Partial* from) {
  unsigned long long words[sizeof(Partial) / 8];
#pragma unroll
  for (size_t i = 0; i < sizeof(Partial) / 8; ++i)
    words[i] = __ldcg(reinterpret_cast<const unsigned long long*>(from) + i);
  Partial partial;
  memcpy(&partial, words, sizeof(partial));
  return partial;
}

/// One block for each tile. A launch of one job carries it in `only`, and needs no upload.
__global__ void __launch_bounds__(block_threads, 2)
    reduce_kernel(const __grid_constant__ Job only, uint32_t job_count, Scratch* scratch,
                  Result* results) {
  using BlockReduce = cub::BlockReduce<Partial, block_threads>;
  __shared__ BlockReduce::TempStorage storage;
  __shared__ Job job;
  __shared__ uint32_t number;
  __shared__ double origin;
  __shared__ bool finishes;
  if (threadIdx.x == 0) {
    number = job_count == 1 ? 0 : find_job(scratch->jobs, job_count, blockIdx.x);
    job = job_count == 1 ? only : scratch->jobs[number];
    origin = job.origin();
  }
  __syncthreads();

  const int lane = threadIdx.x % warp_lanes;
  Partial own = Partial::empty();
  for_each_page(job, blockIdx.x, threadIdx.x / warp_lanes, [&](int64_t page) {
    unsigned long long products =
        add_lane(job, page, lane, reinterpret_cast<const uint64_t*>(&device_keys), origin, own);
    for (int gap = warp_lanes / 2; gap > 0; gap /= 2)
      products += __shfl_down_sync(~0U, products, gap);
    if (lane == 0) own.checksum += page_term(products, page);
  });
  Partial total = BlockReduce(storage).Reduce(own, Add());

  // Whichever block finishes last merges the job's tiles, always in the same order.
  if (job.tiles > 1) {
    if (threadIdx.x == 0) {
      scratch->partials[blockIdx.x] = total;
      __threadfence();
      finishes = atomicInc(&scratch->finished[number], job.tiles - 1) == job.tiles - 1;
      __threadfence();
    }
    __syncthreads();
    if (!finishes) return;
    own = Partial::empty();
    for (uint32_t tile = threadIdx.x; tile < job.tiles; tile += block_threads) {
      own = own + load_coherently(&scratch->partials[job.first_tile + tile]);
    }
    total = BlockReduce(storage).Reduce(own, Add());
  }
  if (threadIdx.x == 0) results[number] = result_of(job, total);
}

__global__ void gather_kernel(const __grid_constant__ Job job, int64_t first, int64_t count,
                              std::byte* out) {
  const int64_t index = int64_t{blockIdx.x} * block_threads + threadIdx.x;
  if (index < count) gather(job, first, index, out);
}

}  // namespace tensortap::gpu
