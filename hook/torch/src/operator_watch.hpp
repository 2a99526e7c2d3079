// torch::nn::Module has no forward hooks, so the adapter watches operators instead.
#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <span>
#include <string_view>

namespace tensortap {

/// Hears of the operators that the program itself calls: none that another operator calls, and
/// none of a backward pass. Neither function may throw.
class OperatorListener {
 public:
  virtual ~OperatorListener() = default;
  /// `name` has no namespace, and stays valid until `operator_ended`.
  virtual void operator_starts(std::string_view name, std::span<const at::Tensor> inputs) = 0;
  virtual void operator_ended(std::span<const at::Tensor> outputs) = 0;
  /// Once every listener says so, operators run unwatched, and so faster.
  virtual bool has_seen_enough() const = 0;
};

/// Tells `listener` of this thread's operators for as long as it lives.
void watch_operators(const std::shared_ptr<OperatorListener>& listener);

/// Forgets this thread's dead listeners. Without any, operators cost nothing extra.
void drop_dead_listeners();

}  // namespace tensortap
