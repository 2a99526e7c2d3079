// The host's side of the kernel: describes tensors as jobs, and turns results into Stats.

#include <fmt/format.h>

#include <atomic>
#include <mutex>

#include <tensortap/error.hpp>

#include "runtime.hpp"

namespace tensortap {
namespace gpu {
namespace {

constexpr int64_t least_tile_pages = 2 * block_warps;
constexpr int64_t most_tiles_of_a_job = 2048;

std::atomic<Runtime*> replacement = nullptr;

Runtime& runtime() {
  if (!gpu_available()) throw Error("there is no usable CUDA device; copy the tensor to the host");
  return replacement != nullptr ? *replacement : *cuda_runtime();
}

Stream stream_of(const TensorView& tensor) { return {tensor.device.index, tensor.stream}; }

/// Its tiles depend on its size alone, so a result does not depend on what shares the launch.
Job job_of(const TensorView& tensor) {
  tensor.check();
  Job job{};
  job.data = static_cast<const std::byte*>(tensor.data);
  job.count = tensor.count();
  job.dtype = tensor.dtype;
  job.width = static_cast<uint8_t>(size_of(tensor.dtype));
  if (reinterpret_cast<uintptr_t>(job.data) % std::min<size_t>(job.width, 4) != 0) {
    throw Error("the tensor's elements are not aligned");
  }
  for (size_t dim = 0; dim < tensor.shape.size() && !tensor.contiguous(); ++dim) {
    int64_t size = tensor.shape[dim];
    if (size == 1) continue;
    if (job.rank > 0 && job.strides.at(job.rank - 1) == size * tensor.strides[dim])
      size *= job.shape.at(--job.rank);
    if (job.rank == most_dimensions) {
      throw Error(fmt::format("a GPU tensor may have {} dimensions with gaps between them",
                              most_dimensions));
    }
    job.shape.at(job.rank) = size;
    job.strides.at(job.rank++) = tensor.strides[dim];
  }
  if (job.rank == 0) {
    job.shape[0] = job.count;
    job.strides[job.rank++] = 1;
  }
  const int64_t rounds =
      (job.pages() + block_warps * most_tiles_of_a_job - 1) / (block_warps * most_tiles_of_a_job);
  job.tile_pages = std::max(least_tile_pages, rounds * block_warps);
  job.tiles = static_cast<uint32_t>((job.pages() + job.tile_pages - 1) / job.tile_pages);
  return job;
}

/// Pinned memory for jobs and results, handed out in order. Allocating it is slow and freeing it
/// waits for the device, so slabs are used again once nothing reads or writes them.
struct Slab {
  static constexpr size_t size = size_t{1} << 20;
  static_assert(most_jobs * (sizeof(Job) + sizeof(Result)) <= size);

  std::byte* memory = runtime().allocate_pinned(size);
  size_t used = 0;
  std::vector<std::shared_ptr<Fence>> fences;
};

struct Slabs {
  std::mutex mutex;
  /// The last is the one in use.
  std::vector<std::shared_ptr<Slab>> all;

  const std::shared_ptr<Slab>& with_room(size_t bytes) {
    if (!all.empty() && all.back()->used + bytes <= Slab::size) return all.back();
    const auto idle = std::ranges::find_if(all, [](const std::shared_ptr<Slab>& slab) {
      return slab.use_count() == 1 && std::ranges::all_of(slab->fences, &Fence::done);
    });
    if (idle == all.end()) return all.emplace_back(std::make_shared<Slab>());
    std::rotate(idle, idle + 1, all.end());
    all.back()->used = 0;
    all.back()->fences.clear();
    return all.back();
  }
};

struct Launch {
  std::shared_ptr<Fence> fence;
  std::shared_ptr<const Result[]> results;
};

Launch launch(Stream stream, std::span<const Job> jobs) {
  static Slabs* const slabs = new Slabs;  // Never destroyed: CUDA may be gone by then.
  const std::scoped_lock lock(slabs->mutex);
  const size_t bytes = jobs.size() * (sizeof(Job) + sizeof(Result));
  const std::shared_ptr<Slab>& slab = slabs->with_room(bytes);
  auto* pinned_jobs = reinterpret_cast<Job*>(slab->memory + slab->used);
  auto* results = reinterpret_cast<Result*>(std::ranges::copy(jobs, pinned_jobs).out);
  slab->used += bytes;
  slab->fences.push_back(runtime().reduce(stream, {pinned_jobs, jobs.size()}, results));
  return {slab->fences.back(), {slab, results}};
}

struct Passed : Fence {
  bool done() override { return true; }
  void wait() override {}
};

}  // namespace

void use_runtime(Runtime* runtime) { replacement = runtime; }

}  // namespace gpu

bool gpu_available() { return gpu::replacement != nullptr || gpu::cuda_runtime() != nullptr; }

bool in_graph_capture(const TensorView& tensor) {
  return tensor.on_gpu() && gpu::runtime().capturing(gpu::stream_of(tensor));
}

std::vector<PendingStats> launch_stats(std::span<const TensorView> tensors,
                                       std::span<const StatsOptions> options) {
  std::vector<PendingStats> pending(tensors.size(), PendingStats());
  std::vector<gpu::Job> jobs;
  std::vector<PendingStats*> owners;
  uint32_t tiles = 0;
  const auto launch_jobs = [&] {
    const gpu::Launch launched = gpu::launch(gpu::stream_of(tensors[0]), jobs);
    for (size_t i = 0; i < owners.size(); ++i) {
      owners[i]->fence_ = launched.fence;
      owners[i]->result_ = {launched.results, &launched.results[static_cast<ptrdiff_t>(i)]};
    }
    jobs.clear();
    owners.clear();
    tiles = 0;
  };
  for (size_t i = 0; i < tensors.size(); ++i) {
    gpu::Job job = gpu::job_of(tensors[i]);
    pending[i].count_ = job.count;
    pending[i].width_ = job.width;
    pending[i].product_ = job.product = options[i].product;
    if (job.count == 0) {
      pending[i].fence_ = std::make_shared<gpu::Passed>();
      continue;
    }
    if (jobs.size() == gpu::most_jobs || tiles + job.tiles > gpu::most_tiles) launch_jobs();
    job.first_tile = std::exchange(tiles, tiles + job.tiles);
    jobs.push_back(job);
    owners.push_back(&pending[i]);
  }
  if (!jobs.empty()) launch_jobs();
  return pending;
}

uint64_t PendingStats::first_element() const {
  fence_->wait();
  return result_ ? static_cast<const gpu::Result*>(result_.get())->first_element : 0;
}

Stats PendingStats::get() const {
  using gpu::Partial;
  fence_->wait();
  const Partial total =
      result_ ? static_cast<const gpu::Result*>(result_.get())->total : Partial::empty();
  Stats stats{count_,
              total.nans,
              total.positive_infinities,
              total.negative_infinities,
              total.zeros,
              total.min,
              total.max,
              total.abs_min,
              total.positives - total.negatives,
              total.positives + total.negatives};
  if (product_) stats.prod = total.prod;
  stats.checksum = total.checksum + count_ * width_;
  if (stats.finite_count() == 0 || stats.min == stats.max) return stats;

  using Wide = long double;  // It has the range for the squares of any doubles.
  const Wide n = stats.finite_count();
  const Wide scale = Wide{Partial::rescale} * Partial::rescale;
  const Wide squares = total.squares + total.huge_squares * scale + total.tiny_squares / scale;
  const Wide abs_variance =
      std::max<Wide>(0, squares / n - (total.distances / n) * (total.distances / n));
  stats.abs_deviation = static_cast<double>(std::sqrt(abs_variance));
  stats.deviation = static_cast<double>(
      std::sqrt(abs_variance + 4 * (total.positives / n) * (total.negatives / n)));
  return stats;
}

std::shared_ptr<Fence> launch_copy(const TensorView& tensor, int64_t first, int64_t count,
                                   void* out) {
  return gpu::runtime().copy(gpu::stream_of(tensor), gpu::job_of(tensor), first, count,
                             static_cast<std::byte*>(out));
}

std::byte* allocate_pinned(size_t bytes) { return gpu::runtime().allocate_pinned(bytes); }

void free_pinned(std::byte* memory) { gpu::runtime().free_pinned(memory); }

}  // namespace tensortap
