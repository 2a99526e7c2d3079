#include "record/later.hpp"

#include <fmt/format.h>

#include <tensortap/error.hpp>

namespace tensortap {

Number number_in(const TensorView& tensor) {
  if (tensor.count() != 1) throw Error(fmt::format("expected one number, not {}", tensor.count()));
  if (!tensor.on_gpu()) return to_doubles(tensor)[0];
  return once_known([](const Stats& stats) { return stats.get(Statistic::max); }, stats_of(tensor));
}

Later<Stats> stats_of(const TensorView& tensor, StatsOptions options) {
  if (!tensor.on_gpu()) return compute_stats(tensor, options);
  const PendingStats pending = launch_stats({&tensor, 1}, {&options, 1})[0];
  return Later<Stats>::after({pending.fence()}, [pending] { return pending.get(); });
}

}  // namespace tensortap
