#include "number.hpp"

#include <fmt/format.h>

#include <tensortap/error.hpp>

namespace tensortap {

Number Number::of(const TensorView& tensor) {
  if (tensor.count() != 1) throw Error(fmt::format("expected one number, not {}", tensor.count()));
  if (!tensor.on_gpu()) return to_doubles(tensor)[0];
  const StatsOptions options;
  const PendingStats pending = launch_stats({&tensor, 1}, {&options, 1})[0];
  return from(false, pending.fence(), [pending] { return pending.get().get(Statistic::max); });
}

}  // namespace tensortap
