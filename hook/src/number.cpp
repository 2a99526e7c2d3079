#include "number.hpp"

#include <fmt/format.h>

#include <tensortap/error.hpp>

namespace tensortap {

Number Number::of(const TensorView& tensor) {
  if (tensor.count() != 1) throw Error(fmt::format("expected one number, not {}", tensor.count()));
  return tensor.on_gpu() ? of(tensor, Statistic::max) : to_doubles(tensor)[0];
}

Number Number::of(const TensorView& tensor, Statistic statistic) {
  if (!tensor.on_gpu()) return compute_stats(tensor).get(statistic);
  const StatsOptions options;
  const PendingStats pending = launch_stats({&tensor, 1}, {&options, 1})[0];
  return from(false, pending.fence(), [=] { return pending.get().get(statistic); });
}

}  // namespace tensortap
