#pragma once

#include <tensortap/measurement.hpp>
#include <tensortap/role.hpp>

#include "record/host_copy.hpp"
#include "record/later.hpp"

namespace tensortap {

/// Learns what one pass over a tensor cannot tell: how far a weight moves in a step, and how often
/// each unit of an activation is active. To cost next to nothing, it copies a small fixed lattice
/// of elements at a few steps, and leaves the arithmetic to the writing thread.
class Sampler {
 public:
  /// What a sample shows, which is nothing if more are needed. Samples must be asked for in order.
  using Taken = Later<std::optional<Measurement>>;

  /// Takes a sample of the tensor with this number, if one is due at this training step.
  Taken take(uint32_t number, const TensorInfo& info, const TensorView& tensor, int64_t step);
  /// Says that the tensor's description has changed.
  void reconsider(uint32_t number, const TensorInfo& info);

 private:
  struct Tally;
  struct Subject {
    bool known = false;
    /// The first step at which it is sampled again, and how long it will rest after that.
    int64_t wakes = 0;
    int64_t rest = 1;
    bool channels_first = false;
    /// The rows, or for a weight the samples, that have gone toward the next reading.
    int64_t gathered = 0;
    /// Null if the tensor is never sampled. Only the writing thread looks inside.
    std::shared_ptr<Tally> tally{};

    /// Counts `more` toward a reading that needs `needed`, and returns whether it is complete.
    bool gather(int64_t more, int64_t needed, int64_t step);
  };

  void meet(Subject& subject, const TensorInfo& info);
  static void reconsider(Subject& subject, const TensorInfo& info);
  Taken sample_weight(Subject& subject, const TensorView& tensor, int64_t step);
  Taken sample_units(Subject& subject, const TensorView& tensor, int64_t step);

  std::vector<Subject> subjects_;
  /// Whether the last layer with weights put its units on axis 1, and not on the last.
  bool channels_first_ = false;
  std::shared_ptr<HostCopy::Pools> pools_ = std::make_shared<HostCopy::Pools>(size_t{64} << 20);
};

}  // namespace tensortap
