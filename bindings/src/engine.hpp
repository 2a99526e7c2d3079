#pragma once

#include <tensortap/naming.hpp>
#include <tensortap/port.hpp>

namespace tensortap::python {

/// Python holds a TensorId as a plain integer.
using Id = uint32_t;
inline TensorId id_of(Id id) { return static_cast<TensorId>(id); }
inline Id number_of(TensorId id) { return static_cast<Id>(id); }

/// What the Python adapters drive: a Hook, its port, and the names of its models.
struct Engine {
  explicit Engine(const HookConfig& config) : hook(config) {}

  Hook hook;
  Port& port = hook.port();
  ModelNames names;
};

}  // namespace tensortap::python
