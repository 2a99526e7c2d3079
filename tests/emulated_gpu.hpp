// A GPU made of one thread. It runs the kernel's own partition, arithmetic and merge, in order
// and later, and can be held up to show who waits for it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include <tensortap/error.hpp>

#include "gpu/runtime.hpp"

namespace tensortap {

class EmulatedGpu : public gpu::Runtime {
 public:
  static EmulatedGpu& get() {
    static auto* const only = new EmulatedGpu;
    return *only;
  }

  /// Queues work, as a framework's operator would.
  std::shared_ptr<Fence> enqueue(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    changed_.notify_all();
    return std::make_shared<Ticket>(*this, ++queued_, fails);
  }

  void hold(bool held) {
    const std::scoped_lock lock(mutex_);
    held_ = held;
    changed_.notify_all();
  }

  std::atomic<bool> in_capture = false;
  std::atomic<bool> fails = false;
  std::atomic<int> launches = 0;
  std::atomic<size_t> pinned_bytes = 0;
  /// By the thread that made the first call, which is the tests' own.
  std::atomic<int> waits = 0;

  bool capturing(gpu::Stream /*stream*/) override { return in_capture; }

  std::byte* allocate_pinned(size_t bytes) override {
    auto* memory = new std::byte[bytes + header];
    std::memcpy(memory, &bytes, sizeof(bytes));
    pinned_bytes += bytes;
    return memory + header;
  }

  void free_pinned(std::byte* memory) override {
    size_t bytes = 0;
    std::memcpy(&bytes, memory - header, sizeof(bytes));
    pinned_bytes -= bytes;
    delete[] (memory - header);
  }

  std::shared_ptr<Fence> reduce(gpu::Stream /*stream*/, std::span<const gpu::Job> jobs,
                                gpu::Result* results) override {
    ++launches;
    return enqueue([=] {
      const uint32_t tiles = jobs.back().first_tile + jobs.back().tiles;
      if (jobs.size() > gpu::most_jobs || tiles > gpu::most_tiles) std::abort();
      std::vector totals(jobs.size(), gpu::Partial::empty());
      for (uint32_t tile = 0; tile < tiles; ++tile) {
        const uint32_t number = gpu::find_job(jobs.data(), jobs.size(), tile);
        totals[number] = totals[number] + run_block(jobs[number], tile);
      }
      for (size_t number = 0; number < jobs.size(); ++number)
        results[number] = result_of(jobs[number], totals[number]);
    });
  }

  std::shared_ptr<Fence> copy(gpu::Stream /*stream*/, const gpu::Job& job, int64_t first,
                              int64_t count, std::byte* out) override {
    return enqueue([=] {
      for (int64_t index = 0; index < count; ++index) gather(job, first, index, out);
    });
  }

 private:
  static constexpr size_t header = 16;

  struct Ticket : Fence {
    Ticket(EmulatedGpu& gpu, int64_t number, bool fails) : gpu(gpu), number(number), fails(fails) {}
    bool done() override { return gpu.finished_ >= number; }
    void wait() override {
      if (std::this_thread::get_id() == gpu.owner_) ++gpu.waits;
      std::unique_lock lock(gpu.mutex_);
      gpu.changed_.wait(lock, [&] { return done(); });
      if (fails) throw Error("CUDA: an illegal memory access was encountered");
    }
    EmulatedGpu& gpu;
    int64_t number;
    bool fails;
  };

  EmulatedGpu() {
    gpu::use_runtime(this);
    std::thread([this] { run(); }).detach();
  }

  static gpu::Partial run_block(const gpu::Job& job, uint32_t tile) {
    const double origin = job.origin();
    gpu::Partial block = gpu::Partial::empty();
    for (int warp = 0; warp < gpu::block_warps; ++warp) {
      for_each_page(job, tile, warp, [&](int64_t page) {
        uint64_t products = 0;
        for (int lane = 0; lane < gpu::warp_lanes; ++lane)
          products += add_lane(job, page, lane, checksum_keys.data(), origin, block);
        block.checksum += page_term(products, page);
      });
    }
    return block;
  }

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !held_ && !queue_.empty(); });
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
      lock.lock();
      ++finished_;
      changed_.notify_all();
    }
  }

  std::thread::id owner_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  int64_t queued_ = 0;
  std::atomic<int64_t> finished_ = 0;
  bool held_ = false;
};

/// The same memory, as if it were on the emulated GPU.
inline TensorView on_gpu(TensorView tensor, int device = 0) {
  EmulatedGpu::get();
  tensor.device = {Device::Type::cuda, device};
  return tensor;
}

}  // namespace tensortap
