// The good reasons for which a tensor may meet a rule's criterion. Each covers one tensor.
#pragma once

#include "selection.hpp"

namespace tensortap {

/// One of the texts in `excused`, or null for none.
using Reason = const char*;

namespace excused {
inline constexpr Reason converged = "the loss has converged, and this tensor was sound before";
inline constexpr Reason low_rate = "its learning rate is zero, warming up or far past its peak";
inline constexpr Reason routed = "it is one of a set, such as experts, of which a step trains some";
inline constexpr Reason negligible_gradient = "its gradient is rounding noise beside the largest";
inline constexpr Reason starts_tiny = "it starts near zero, and is meant to grow fast";
inline constexpr Reason constant_extra = "it is a layer's extra output, and has always been zero";
inline constexpr Reason signed_loss = "it is signed or begins at zero, as a policy gradient's does";
inline constexpr Reason adversary = "optimizers take turns, so it may rise as another model learns";
inline constexpr Reason moving_target = "it chases a target that moves as the model learns";
inline constexpr Reason evaluation_improves = "the loss in evaluation is falling";
inline constexpr Reason noisy = "its noise would hide a useful fall";
inline constexpr Reason small_batch = "the batch is smaller than usual, and so noisier";
inline constexpr Reason gradients_alone = "neither the loss nor a layer grew with the gradients";
inline constexpr Reason units_specialize = "healthy layers lose such a share as they learn";
inline constexpr Reason no_harm = "the loss in evaluation has not got worse";
inline constexpr Reason rank_local = "it was never the same on the first rank, so it is no replica";
}  // namespace excused

/// The excuses that a rule has used, each with the first step at which it did.
class Excuses {
 public:
  /// Notes `reason` unless it is null, and returns whether it is one.
  bool accept(const StepView& view, const Record& record, Reason reason);
  const std::vector<Excuse>& all() const { return all_; }

 private:
  std::vector<std::vector<Reason>> by_tensor_;
  std::vector<Excuse> all_;
};

/// What the step's learning rates say about one parameter.
enum class Rate : uint8_t { ordinary, low, another_optimizers_turn };
Rate rate_of(const StepView& view, const Record& parameter);

/// Why a training loss says nothing by rising, or null.
Reason why_it_need_not_fall(const StepView& view, const Record& loss);

}  // namespace tensortap
