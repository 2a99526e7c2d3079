// Cuts a tensor into blocks for the kernels. The cuts depend on the element count alone and the
// pieces merge in order, which is why neither threads nor strides can change a result.

#include <omp.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include <tensortap/stats.hpp>

#include "checksum.hpp"
#include "kernels.hpp"

namespace tensortap {
namespace {

/// One thread's unit of work, and the most that is gathered from a strided tensor at once.
constexpr int64_t task_elements = 8 * block_elements;
constexpr int64_t fewest_tasks_for_threads = 8;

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

Stats task_stats(const TensorView& tensor, int64_t task, bool with_product) {
  const size_t width = size_of(tensor.dtype);
  const int64_t first = task * task_elements;
  const int64_t count = std::min(task_elements, tensor.count() - first);
  const std::byte* data = nullptr;
  if (tensor.contiguous()) {
    data = static_cast<const std::byte*>(tensor.data) + first * width;
  } else {
    thread_local std::vector<std::byte> gathered;
    gathered.resize(std::max(gathered.size(), count * width));
    copy_elements(tensor, first, count, gathered.data());
    data = gathered.data();
  }
  Stats stats;
  for (int64_t done = 0; done < count; done += block_elements) {
    const size_t size = std::min<size_t>(block_elements, count - done);
    const std::byte* start = data + done * width;
    Stats block =
        block_stats(tensor.dtype, start, size, (first + done) * width / checksum_page_bytes);
    if (with_product) block.prod = product(tensor.dtype, start, size);
    append(stats, block);
  }
  return stats;
}

}  // namespace

Stats compute_stats(const TensorView& tensor, StatsOptions options) {
  tensor.check();
  const int64_t tasks = (tensor.count() + task_elements - 1) / task_elements;
  Stats stats;
  if (options.product) stats.prod = 1;
  if (tasks < fewest_tasks_for_threads) {
    for (int64_t task = 0; task < tasks; ++task) {
      append(stats, task_stats(tensor, task, options.product));
    }
  } else {
    std::vector<Stats> results(tasks);
#pragma omp parallel for schedule(static) \
    num_threads(options.threads > 0 ? options.threads : omp_get_max_threads())
    for (int64_t task = 0; task < tasks; ++task) {
      results[task] = task_stats(tensor, task, options.product);
    }
    for (const Stats& result : results) append(stats, result);
  }
  stats.checksum += tensor.count() * size_of(tensor.dtype);
  return stats;
}

Stats compute_sparse_stats(const TensorView& values, const TensorView& indices, int64_t count,
                           StatsOptions options) {
  Stats stats = compute_stats(values, options);
  const uint64_t checksum = scramble(stats.checksum) + compute_stats(indices).checksum;
  if (const int64_t zeros = count - stats.count; zeros > 0) {
    Stats implicit{.count = zeros, .zero_count = zeros, .min = 0, .max = 0, .abs_min = 0};
    if (options.product) implicit.prod = 0;
    stats.merge(implicit);
  }
  stats.checksum = checksum;
  return stats;
}

}  // namespace tensortap
