// The runtime on CUDA. It is linked statically, and loads the driver only when first asked.

#include <cuda_runtime.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include <tensortap/error.hpp>

#include "kernels.cuh"

namespace tensortap::gpu {
namespace {

constexpr int least_compute_capability = 75;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // It is being reported, so a later launch must not find it again.
  throw Error(std::string("CUDA: ") + cudaGetErrorString(status));
}

/// For calls in destructors, which cannot throw.
void warn_unless_ok(cudaError_t status) {
  if (status != cudaSuccess && status != cudaErrorCudartUnloading)
    warn(std::string("CUDA: ") + cudaGetErrorString(status));
}

/// While a graph is being captured anywhere, CUDA forbids every thread to allocate or wait, on pain
/// of spoiling the capture, unless that thread says that its work is no part of the graph.
class OutsideAnyGraph {
 public:
  OutsideAnyGraph() { check(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  ~OutsideAnyGraph() { warn_unless_ok(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Makes a device current for one call of ours.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(device_));
  }
  ~OnDevice() {
    if (previous_ != device_ && !background) warn_unless_ok(cudaSetDevice(previous_));
  }

  /// A thread that never launches has no device of its own to go back to. Going back to device 0
  /// would create a context there, in every process of a multi-GPU job.
  static inline thread_local bool background = true;

 private:
  OutsideAnyGraph outside_;
  int device_;
  int previous_ = 0;
};

class Cuda : public Runtime {
 public:
  bool capturing(Stream stream) override {
    const OnDevice on = enter(stream);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t result = cudaStreamIsCapturing(handle(stream), &status);
    // This error means that using the default stream would disturb a capture on another.
    if (result == cudaErrorStreamCaptureImplicit) return cudaGetLastError(), true;
    check(result);
    return status != cudaStreamCaptureStatusNone;
  }

  std::byte* allocate_pinned(size_t bytes) override {
    const OnDevice on(last_device_);
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped));
    return static_cast<std::byte*>(memory);
  }

  void free_pinned(std::byte* memory) override {
    try {
      const OnDevice on(last_device_);
      warn_unless_ok(cudaFreeHost(memory));
    } catch (const Error&) {  // CUDA has failed or shut down, and the memory has gone with it.
    }
  }

  std::shared_ptr<Fence> reduce(Stream stream, std::span<const Job> jobs,
                                Result* results) override {
    const OnDevice on = enter(stream);
    Scratch* scratch = scratch_of(stream);
    if (jobs.size() > 1) {
      check(cudaMemcpyAsync(scratch->jobs, jobs.data(), jobs.size_bytes(), cudaMemcpyHostToDevice,
                            handle(stream)));
    }
    reduce_kernel<<<jobs.back().first_tile + jobs.back().tiles, block_threads, 0, handle(stream)>>>(
        jobs[0], jobs.size(), scratch, results);
    check(cudaGetLastError());
    return fence(stream);
  }

  std::shared_ptr<Fence> copy(Stream stream, const Job& job, int64_t first, int64_t count,
                              std::byte* out) override {
    const OnDevice on = enter(stream);
    if (job.rank == 1 && job.strides[0] == 1) {
      check(cudaMemcpyAsync(out, job.address(first), count * job.width, cudaMemcpyDeviceToHost,
                            handle(stream)));
    } else {
      gather_kernel<<<(count + block_threads - 1) / block_threads, block_threads, 0,
                      handle(stream)>>>(job, first, count, out);
      check(cudaGetLastError());
    }
    return fence(stream);
  }

 private:
  class EventFence : public Fence {
   public:
    EventFence(Cuda& cuda, int device, cudaEvent_t event)
        : cuda_(cuda), device_(device), event_(event) {}
    ~EventFence() override {
      const std::scoped_lock lock(cuda_.mutex_);
      cuda_.idle_events_[device_].push_back(event_);
    }

    bool done() override {
      if (passed_) return true;
      try {
        const OnDevice on(device_);
        const cudaError_t status = cudaEventQuery(event_);
        if (status == cudaErrorNotReady) return cudaGetLastError(), false;
        check(status);
        return passed_ = true;
      } catch (const Error&) {
        return true;
      }
    }

    void wait() override {
      if (passed_) return;
      const OnDevice on(device_);
      check(cudaEventSynchronize(event_));
      passed_ = true;
    }

   private:
    Cuda& cuda_;
    int device_;
    cudaEvent_t event_;
    std::atomic<bool> passed_ = false;
  };

  static cudaStream_t handle(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

  OnDevice enter(Stream stream) {
    OnDevice::background = false;
    last_device_ = stream.device;
    return OnDevice(stream.device);
  }

  Scratch* scratch_of(Stream stream) {
    unsigned long long id = 0;  // Unlike a handle, an id is never used again or shared by threads.
    check(cudaStreamGetId(handle(stream), &id));
    const std::scoped_lock lock(mutex_);
    Scratch*& scratch = scratches_[{stream.device, id}];
    if (scratch == nullptr) {
      Scratch* fresh = nullptr;
      check(cudaMalloc(&fresh, sizeof(Scratch)));
      check(cudaMemsetAsync(fresh, 0, sizeof(Scratch::finished), handle(stream)));
      scratch = fresh;
    }
    return scratch;
  }

  std::shared_ptr<Fence> fence(Stream stream) {
    cudaEvent_t event = nullptr;
    {
      const std::scoped_lock lock(mutex_);
      if (std::vector<cudaEvent_t>& idle = idle_events_[stream.device]; !idle.empty()) {
        event = idle.back();
        idle.pop_back();
      }
    }
    if (event == nullptr)
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync));
    auto made = std::make_shared<EventFence>(*this, stream.device, event);
    check(cudaEventRecord(event, handle(stream)));
    return made;
  }

  std::mutex mutex_;
  std::map<std::pair<int, unsigned long long>, Scratch*> scratches_;
  std::map<int, std::vector<cudaEvent_t>> idle_events_;
  /// Pinned memory belongs to some device's context; this one already has a context.
  std::atomic<int> last_device_ = 0;
};

bool every_device_is_usable() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess) return false;
  for (int device = 0; device < devices; ++device) {
    int major = 0;
    int minor = 0;
    if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device) != cudaSuccess ||
        cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device) != cudaSuccess ||
        10 * major + minor < least_compute_capability) {
      return false;
    }
  }
  return devices > 0;
}

}  // namespace

Runtime* cuda_runtime() {
  static Runtime* const runtime = every_device_is_usable() ? new Cuda : nullptr;
  return runtime;
}

}  // namespace tensortap::gpu
