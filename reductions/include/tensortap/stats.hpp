#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include <tensortap/tensor_view.hpp>

namespace tensortap {

/// A named statistic. Trials store these numbers, so new ones go at the end.
enum class Statistic : uint8_t {
  min,
  max,
  mean,
  std,
  variance,
  sum,
  prod,
  l1,
  l2,
  abs_min,
  abs_max,
  abs_mean,
  abs_std,
  abs_variance,
  abs_sum,
  abs_prod,
  abs_l1,
  abs_l2,
  count,
  nan_count,
  inf_count,
  zero_fraction,
};
inline constexpr int statistic_count = 22;

/// The enumerator's own name.
std::string_view to_string(Statistic statistic);

/// Reads a statistic's name; a norm may end in `_norm`. Throws ConfigError for any other text.
Statistic parse_statistic(std::string_view name);

/// What one pass learns about a tensor. Complex elements count by their magnitude.
struct Stats {
  int64_t count = 0;
  int64_t nan_count = 0;
  int64_t positive_inf_count = 0;
  int64_t negative_inf_count = 0;
  int64_t zero_count = 0;

  // These seven describe the finite elements alone. `get` brings the others back in.
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double abs_min = std::numeric_limits<double>::infinity();
  double sum = 0;
  double l1 = 0;
  /// The root mean square distance from the mean. Unlike its square, it cannot overflow.
  double deviation = 0;
  /// The same for the absolute values.
  double abs_deviation = 0;

  /// The product of all elements, or NaN unless it was asked for.
  double prod = std::numeric_limits<double>::quiet_NaN();
  /// Depends on each element's bits and row-major position, and on nothing else.
  uint64_t checksum = 0;

  int64_t inf_count() const { return positive_inf_count + negative_inf_count; }
  int64_t finite_count() const { return count - nan_count - inf_count(); }
  bool all_finite() const { return finite_count() == count; }

  /// The statistic as PyTorch defines it: NaNs and infinities carry through.
  double get(Statistic statistic) const;
  /// The statistic of the finite elements alone.
  double finite(Statistic statistic) const;

  /// Takes in the elements of `next`, as if they followed these.
  void merge(const Stats& next);
  /// Multiplies every element by the positive `factor`. The checksum stays.
  void scale(double factor);
};

struct StatsOptions {
  /// Also compute `Stats::prod`, which costs a second pass.
  bool product = false;
  /// The most threads for a large tensor; 0 picks a number. The result is the same for any number.
  int threads = 0;
};

/// Reads `tensor` once. Any layout of the same elements gives the same result.
/// For a tensor on a GPU this waits; `launch_stats` does not.
Stats compute_stats(const TensorView& tensor, StatsOptions options = {});

/// `compute_stats` of a tensor in host memory, in instalments. A caller that reads the tensor
/// itself has each part done while it is in the cache.
class StatsPass {
 public:
  StatsPass(const TensorView& tensor, StatsOptions options);

  /// Takes in about the first `elements` in row-major order.
  void advance_to(int64_t elements);
  /// Takes in the rest, on several threads if that is much.
  Stats finish();

 private:
  TensorView tensor_;
  StatsOptions options_;
  int64_t next_task_ = 0;
  /// The tasks that are done together.
  int64_t run_ = 1;
  Stats stats_;
};

/// The statistics of a sparse tensor of `count` elements, from those of its coalesced values and
/// indices.
Stats sparse_stats(const Stats& values, const Stats& indices, int64_t count);

}  // namespace tensortap
