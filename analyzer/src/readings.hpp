// One pass over a trial, for the jobs that take each tensor at each step on its own.
#pragma once

#include <tensortap/scope.hpp>

namespace tensortap {

/// One tensor at one step, with its parts merged. Valid during the call that receives it.
struct Reading {
  /// Empty for a tensor that was put together from its shards.
  const std::string& worker;
  const Step& step;
  const Record& record;
  /// Where it came from: one of the two is null.
  const StepReader* reader;
  const Sample* sample;

  Shape shape() const { return sample != nullptr ? sample->shape : reader->shape(record); }
  /// Unset for a product that was not asked for, and for what an imported trial did not keep.
  std::optional<double> value(Statistic statistic) const;
};

/// Visits the `tensors` at each of the scope's steps. One worker's readings of a tensor come in
/// order, with no other worker's readings of it among them. Unless the scope names a worker, shards
/// are put together.
///
/// Returns why readings may be missing (a gap, a missing shard, an unfinished run), or "".
std::string for_each_reading(const Trial& trial, const Scope& scope,
                             const std::vector<bool>& tensors,
                             const std::function<void(const Reading&)>& visit);

}  // namespace tensortap
