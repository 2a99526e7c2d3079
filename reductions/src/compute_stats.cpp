// Cuts a tensor into blocks for the kernels. The cuts depend on the element count alone and the
// pieces merge in order, which is why neither threads nor strides can change a result.

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <future>
#include <numeric>

#include <tensortap/gpu.hpp>

#include "checksum.hpp"
#include "kernels.hpp"

namespace tensortap {
namespace {

/// The least that a thread takes on at once.
constexpr int64_t task_elements = 8 * block_elements;
/// A gather tries to use this much of each place in memory that it visits, within the limit below.
constexpr int64_t adjacent_bytes = 128;
constexpr int64_t most_gathered_bytes = int64_t{4} << 20;
/// Starting a thread takes about as long as reading one megabyte.
constexpr int64_t least_bytes_per_thread = int64_t{4} << 20;

/// The cores that the process may use, but no more than OMP_NUM_THREADS or than memory can feed.
/// OpenMP itself is avoided: a second runtime beside PyTorch's can abort the process.
int default_threads() {
  static const int threads = [] {
    cpu_set_t cores;
    const int allowed = sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
    const char* limit = std::getenv("OMP_NUM_THREADS");
    return static_cast<int>(
        std::min<int64_t>({allowed, 8, limit != nullptr ? std::strtol(limit, nullptr, 10) : 8}));
  }();
  return threads;
}

void append(Stats& stats, const Stats& next) {
  const uint64_t checksum = stats.checksum + next.checksum;
  stats.merge(next);
  stats.checksum = checksum;
}

double product(DType dtype, const std::byte* data, size_t count) {
  std::array<double, block_elements> values;
  widen(dtype, data, count, values.data());
  return std::accumulate(values.data(), values.data() + count, 1.0, std::multiplies());
}

Stats task_stats(DType dtype, const std::byte* data, int64_t first, int64_t count,
                 bool with_product) {
  const size_t width = size_of(dtype);
  Stats stats;
  for (int64_t done = 0; done < count; done += block_elements) {
    const size_t size = std::min<size_t>(block_elements, count - done);
    const std::byte* start = data + done * width;
    Stats block = block_stats(dtype, start, size, (first + done) * width / checksum_page_bytes);
    if (with_product) block.prod = product(dtype, start, size);
    append(stats, block);
  }
  return stats;
}

/// How many tasks' elements to gather at once. Neighbours in memory can lie far apart in row-major
/// order, as a pixel's channels do, and a short gather would use little of each cache line.
int64_t tasks_in_a_run(const TensorView& tensor) {
  if (tensor.contiguous()) return 1;
  int64_t apart = 1;
  for (size_t dim = tensor.shape.size(); dim-- > 0; apart *= tensor.shape[dim]) {
    if (tensor.shape[dim] == 1 || tensor.strides[dim] != 1) continue;
    const auto width = static_cast<int64_t>(size_of(tensor.dtype));
    const int64_t bytes = std::min(apart * adjacent_bytes, most_gathered_bytes);
    return std::max<int64_t>(1, bytes / width / task_elements);
  }
  return 1;
}

/// A row-major range: in place, or gathered into memory that is the thread's until its next call.
const std::byte* elements_of(const TensorView& tensor, int64_t first, int64_t count) {
  const size_t width = size_of(tensor.dtype);
  if (tensor.contiguous()) return static_cast<const std::byte*>(tensor.data) + first * width;
  thread_local std::vector<std::byte> gathered;
  gathered.resize(std::max(gathered.size(), count * width));
  copy_elements(tensor, first, count, gathered.data());
  return gathered.data();
}

/// Calls `take` with the number and statistics of each of so many `tasks`, from the `first`.
void do_run(const TensorView& tensor, int64_t first, int64_t tasks, bool with_product,
            const auto& take) {
  const size_t width = size_of(tensor.dtype);
  const int64_t begin = first * task_elements;
  const int64_t count = std::min(tasks * task_elements, tensor.count() - begin);
  const std::byte* data = elements_of(tensor, begin, count);
  for (int64_t done = 0; done < count; done += task_elements) {
    take(first++, task_stats(tensor.dtype, data + done * width, begin + done,
                             std::min(task_elements, count - done), with_product));
  }
}

}  // namespace

StatsPass::StatsPass(const TensorView& tensor, StatsOptions options)
    : tensor_(tensor), options_(options) {
  tensor.check();
  run_ = tasks_in_a_run(tensor);
  if (options.product) stats_.prod = 1;
}

void StatsPass::advance_to(int64_t elements) {
  for (; (next_task_ + run_) * task_elements <= elements; next_task_ += run_) {
    do_run(tensor_, next_task_, run_, options_.product,
           [&](int64_t, const Stats& result) { append(stats_, result); });
  }
}

Stats StatsPass::finish() {
  const int64_t tasks = (tensor_.count() + task_elements - 1) / task_elements;
  const auto width = static_cast<int64_t>(size_of(tensor_.dtype));
  const int64_t bytes_left = (tensor_.count() - next_task_ * task_elements) * width;
  const int64_t threads =
      std::min<int64_t>(options_.threads > 0 ? options_.threads : default_threads(),
                        bytes_left / least_bytes_per_thread);
  if (threads < 2) {
    advance_to((tasks + run_ - 1) * task_elements);
  } else {
    std::vector<Stats> results(tasks - next_task_);
    std::atomic<int64_t> next = next_task_;
    const auto work = [&] {
      for (int64_t first = 0; (first = next.fetch_add(run_)) < tasks;) {
        do_run(tensor_, first, run_, options_.product,
               [&](int64_t task, const Stats& result) { results[task - next_task_] = result; });
      }
    };
    std::vector<std::future<void>> helpers(threads - 1);
    for (std::future<void>& helper : helpers) helper = std::async(std::launch::async, work);
    work();
    for (std::future<void>& helper : helpers) helper.get();
    for (const Stats& result : results) append(stats_, result);
  }
  stats_.checksum += tensor_.count() * width;
  return stats_;
}

Stats compute_stats(const TensorView& tensor, StatsOptions options) {
  if (tensor.on_gpu()) return launch_stats({&tensor, 1}, {&options, 1})[0].get();
  return StatsPass(tensor, options).finish();
}

Stats sparse_stats(const Stats& values, const Stats& indices, int64_t count) {
  Stats stats = values;
  if (const int64_t zeros = count - stats.count; zeros > 0) {
    Stats implicit{.count = zeros, .zero_count = zeros, .min = 0, .max = 0, .abs_min = 0};
    implicit.prod = 0 * values.prod;
    stats.merge(implicit);
  }
  stats.checksum = scramble(values.checksum) + indices.checksum;
  return stats;
}

}  // namespace tensortap
