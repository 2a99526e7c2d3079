#pragma once

#include <deque>
#include <unordered_map>
#include <utility>

#include <tensortap/port.hpp>

namespace tensortap {

/// The tensors that have been declared, and what the capture plan asks of each.
class TensorRegistry {
 public:
  explicit TensorRegistry(CapturePlan plan) : plan_(std::move(plan)) {}

  CapturePlan& plan() { return plan_; }
  const CapturePlan& plan() const { return plan_; }

  /// See Port::declare.
  TensorId declare(TensorInfo info);
  const TensorInfo& info(TensorId id) const { return slot(id).info; }
  Request request(TensorId id, bool sharded) const {
    return plan_.request(slot(id).membership, slot(id).info.role, sharded);
  }

  /// Says that the tensor has a record, so that the trial needs its description.
  void use(TensorId id) {
    if (!std::exchange(slots_[static_cast<size_t>(id)].used, true)) changed_.push_back(id);
  }
  /// The used tensors whose descriptions are new or have changed since the last call.
  std::vector<TensorId> take_changed() { return std::exchange(changed_, {}); }

 private:
  struct Slot {
    TensorInfo info;
    CapturePlan::Membership membership;
    bool used = false;
  };

  const Slot& slot(TensorId id) const { return slots_.at(static_cast<size_t>(id)); }

  CapturePlan plan_;
  /// A deque, because adapters keep references to descriptions.
  std::deque<Slot> slots_;
  std::unordered_map<std::string, TensorId> ids_;
  std::vector<TensorId> changed_;
};

/// The element for this tensor, in a list that grows as it is needed.
template <typename T>
T& at_id(std::vector<T>& by_tensor, TensorId id) {
  const auto number = static_cast<size_t>(id);
  if (by_tensor.size() <= number) by_tensor.resize(number + 1);
  return by_tensor[number];
}

}  // namespace tensortap
