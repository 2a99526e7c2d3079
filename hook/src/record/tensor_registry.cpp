#include "record/tensor_registry.hpp"

#include <tensortap/writer.hpp>

namespace tensortap {

TensorId TensorRegistry::declare(TensorInfo info) {
  if (const auto known = ids_.find(info.name); known != ids_.end()) {
    Slot& slot = slots_[static_cast<size_t>(known->second)];
    if (slot.info.amend(info) && slot.used) changed_.push_back(known->second);
    return known->second;
  }
  check_name(info.name);
  CapturePlan::Membership membership = plan_.enrol(info);
  const auto id = static_cast<TensorId>(slots_.size());
  ids_.emplace(info.name, id);
  slots_.push_back({std::move(info), std::move(membership)});
  return id;
}

}  // namespace tensortap
