#pragma once

#include <tensortap/implicit_steps.hpp>
#include <tensortap/layer_ids.hpp>
#include <tensortap/naming.hpp>

namespace tensortap::python {

/// Python holds a TensorId as a plain integer.
using Id = uint32_t;
inline TensorId id_of(Id id) { return static_cast<TensorId>(id); }
inline Id number_of(TensorId id) { return static_cast<Id>(id); }

/// What the Python adapters drive: a Hook, with its implicit steps and its names.
struct Engine {
  explicit Engine(const HookConfig& config) : hook(config) {}

  /// Tells steps apart, and is 0 when nothing is due: all that an idle adapter needs to know.
  int64_t serial() const { return hook.due_roles().empty() ? 0 : steps.steps_begun(); }

  std::optional<Id> if_due(std::optional<TensorId> id) const {
    return id && hook.request(*id).due ? std::optional(number_of(*id)) : std::nullopt;
  }

  Hook hook;
  ImplicitSteps steps{hook};
  ModelNames names;
  LayerIds layers;
};

}  // namespace tensortap::python
