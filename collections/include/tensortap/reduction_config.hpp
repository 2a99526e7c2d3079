#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <tensortap/stats.hpp>

namespace tensortap {

/// A set of statistics: bit n stands for the Statistic numbered n.
using StatisticSet = uint32_t;

/// The set that holds `statistic` alone.
constexpr StatisticSet set_of(Statistic statistic) { return 1U << static_cast<int>(statistic); }

/// Saves a tensor's statistics in place of its elements.
///
/// Every statistic but `prod`, and the shape, are saved whether listed or not. The lists choose
/// what `Tensor::reduction_values` returns.
struct ReductionConfig {
  /// From min, max, mean, std, variance, sum and prod.
  std::vector<std::string> reductions{};
  std::vector<std::string> abs_reductions{};
  /// From l1 and l2.
  std::vector<std::string> norms{};
  std::vector<std::string> abs_norms{};
  /// Save the elements as well.
  bool save_raw_tensor = false;
  bool save_shape = false;

  /// Sorts names such as `mean`, `abs_max` and `l2_norm` into the lists. Throws ConfigError.
  static ReductionConfig from_names(const std::vector<std::string>& names);
  /// The listed statistics. Throws ConfigError for a name that is none.
  StatisticSet requested() const;
};

}  // namespace tensortap
