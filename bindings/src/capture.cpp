// The engine's calls, as Python sees them.

#include <nanobind/stl/tuple.h>

#include <tensortap/gpu.hpp>

#include "bindings.hpp"
#include "engine.hpp"

namespace tensortap::python {
namespace {

/// An answer's step, and the bits of the roles that are due and that are to be taken now. It is
/// None for an event that is ignored.
using Reply = std::optional<std::tuple<int64_t, uint32_t, uint32_t>>;

Reply reply(const Answer& answer) {
  if (answer.ignored) return std::nullopt;
  return std::tuple(answer.step, answer.due.bits(), answer.take.bits());
}

/// Binds a method of the port, the hook or the names as the engine's own.
template <typename Part, typename Result, typename... Arguments>
auto of(Result (Part::*method)(Arguments...)) {
  return [=](Engine& self, Arguments... arguments) -> decltype(auto) {
    Part& part = std::get<Part&>(std::tie(self.port, self.hook, self.names));
    if constexpr (std::is_same_v<Result, Answer>) {
      return reply((part.*method)(arguments...));
    } else {
      return (part.*method)(arguments...);
    }
  };
}

/// Lets Ctrl-C interrupt a wait that does not hold the GIL.
void check_signals() {
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_names(nb::module_& module) {
  nb::enum_<Role> roles(module, "Role", nb::is_arithmetic());
  for (int number = 0; number <= static_cast<int>(Role::custom); ++number) {
    roles.value(std::string(to_string(static_cast<Role>(number))).c_str(),
                static_cast<Role>(number));
  }
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def(nb::init<std::string, Role, std::string, std::string, std::vector<std::string>>(),
           "name"_a, "role"_a, "source"_a = "", "operation"_a = "", "collections"_a = nb::tuple())
      .def_ro("name", &TensorInfo::name)
      .def_ro("role", &TensorInfo::role)
      .def_ro("source", &TensorInfo::source)
      .def_ro("operation", &TensorInfo::operation)
      .def_ro("consumer", &TensorInfo::consumer)
      .def_ro("collections", &TensorInfo::collections);
  module.def("parameter_role", &parameter_role);
  module.def("parameter_info", &parameter_info);
  module.def("buffer_info", &buffer_info);
  module.def("layer_info", &layer_info);
  module.def("gradient_info", &gradient_info);
  module.def("optimizer_variable_info", &optimizer_variable_info);
  module.def("learning_rate_info", &learning_rate_info);
}

void bind_user_calls(nb::class_<Engine>& engine) {
  engine.def("configure", of(&Hook::configure), nb::rv_policy::reference_internal)
      .def("set_mode", of(&Hook::set_mode))
      .def("set_step", of(&Hook::set_step))
      .def("should_stop", of(&Hook::should_stop))
      .def("dump", of(&Hook::dump), WithoutGil())
      .def("set_loss_scale",
           [](Engine& self, const AnyArray& scale) { self.hook.set_loss_scale(view_of(scale)); })
      .def(
          "save_scalar",
          [](Engine& self, const std::string& name, const AnyArray& value, bool sm_metric,
             std::optional<double> timestamp) {
            self.hook.save_scalar(name, view_of(value), sm_metric, timestamp);
          },
          "name"_a, "value"_a, "sm_metric"_a, "timestamp"_a.none())
      .def(
          "save_tensor",
          [](Engine& self, const std::string& name, const AnyArray& array,
             const std::vector<std::string>& collections) {
            self.hook.save_tensor(name, view_of(array), collections);
          },
          WithoutGil())
      .def(
          "flush", [](Engine& self) { self.port.flush(check_signals); }, WithoutGil())
      .def(
          "close",
          [](Engine& self, bool complete, bool keep_empty) {
            return self.port.close(complete, keep_empty, check_signals);
          },
          "complete"_a = true, "keep_empty"_a = true, WithoutGil());
}

void bind_events(nb::class_<Engine>& engine) {
  engine.def("add_optimizer", of(&Port::add_optimizer))
      .def("set_rank", of(&Port::set_rank))
      .def("start", of(&Port::start), WithoutGil())
      .def("scope_began", of(&Port::scope_began), "mode"_a.none())
      .def("scope_ending", of(&Port::scope_ending))
      .def("scope_ended", of(&Port::scope_ended), WithoutGil())
      .def("model_called",
           [](Engine& self, const std::string& model, bool autograd, bool training, bool trained,
              bool evaluate) {
             return reply(self.port.model_called({model, autograd, training, trained, evaluate}));
           })
      .def("call_failed", of(&Port::call_failed))
      .def("layer_called", of(&Port::layer_called))
      .def("loss_seen", of(&Port::loss_seen))
      .def("loss_without_graph", of(&Port::loss_without_graph))
      .def("backward_began", of(&Port::backward_began))
      .def("backward_ended", of(&Port::backward_ended))
      .def("update_began", of(&Port::update_began))
      .def("lacks_gradients", of(&Port::lacks_gradients))
      .def("update_ended",
           [](Engine& self, size_t optimizer, bool applied) {
             return reply(
                 self.port.update_ended(optimizer, applied ? Update::applied : Update::skipped));
           })
      .def("step_if_done", of(&Port::step_if_done), WithoutGil())
      .def("mute", of(&Port::mute))
      .def("pause", of(&Port::pause), WithoutGil());
}

void record_arrays(Engine& self, const std::vector<Id>& ids, const std::vector<AnyArray>& arrays,
                   const std::set<Id>& frozen) {
  std::vector<Handover> tensors;
  tensors.reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i)
    tensors.push_back({id_of(ids[i]), view_of(arrays.at(i)), frozen.contains(ids[i])});
  self.port.record(tensors);
}

void bind_tensors(nb::class_<Engine>& engine) {
  engine.def("add_model", of(&ModelNames::add_model))
      .def("layer_name", of(&ModelNames::layer))
      .def(
          "next_in_layer",
          [](Engine& self, const std::string& layer, std::string_view operation, Role role) {
            const auto number = [](std::optional<TensorId> id) {
              return id ? std::optional(number_of(*id)) : std::nullopt;
            };
            const LayerTensor ids = self.port.next_in_layer(layer, role, operation);
            return std::pair(number(ids.value), number(ids.gradient));
          },
          "The ids of a layer's next tensor and of its gradient, each if it is due.")
      .def("declare",
           [](Engine& self, const TensorInfo& info) { return number_of(self.port.declare(info)); })
      .def("assign",
           [](Engine& self, Id parameter, Id gradient, size_t optimizer, size_t group) {
             self.port.assign(id_of(parameter), id_of(gradient), optimizer, group);
           })
      .def("set_consumer",
           [](Engine& self, Id id, const std::string& consumer) {
             self.port.declare({.name = self.port.info_of(id_of(id)).name, .consumer = consumer});
           })
      .def("is_activation",
           [](const Engine& self, Id id) {
             return activation_of(self.port.info_of(id_of(id)).operation) != Activation::none;
           })
      .def("is_due", [](const Engine& self, Id id) { return self.port.request(id_of(id)).due; })
      .def("record", &record_arrays, WithoutGil())
      .def("record_number",
           [](Engine& self, Id id, double value) {
             self.port.record(id_of(id), {&value, DType::float64});
           })
      .def(
          "record_loss",
          [](Engine& self, Id id, const AnyArray& loss) {
            self.port.record_loss(id_of(id), view_of(loss), {});
          },
          WithoutGil());
}

void bind_remarks(nb::class_<Engine>& engine) {
  engine
      .def("state_ending",
           [](Engine& self, const std::string& kind, const std::string& subject,
              const std::map<std::string, std::string>& values, const std::string& location,
              const std::string& source_line) {
             self.port.state_ending(
                 {kind, subject, {values.begin(), values.end()}, location, source_line});
           })
      .def("report_gap",
           [](Engine& self, const std::string& text) { self.port.report(Note::Kind::gap, text); })
      .def("report_not_observed", [](Engine& self, const std::string& text) {
        self.port.report(Note::Kind::not_observed, text);
      });
}

}  // namespace

void bind_capture(nb::module_& module) {
  bind_names(module);
  module.def("gpu_available", &gpu_available);
  nb::class_<OnStream>(module, "OnStream").def(nb::init<DlArray, uintptr_t>());
  nb::class_<Engine> engine(module, "Engine");
  engine.def(nb::init<const HookConfig&>(), "config"_a, WithoutGil());
  bind_user_calls(engine);
  bind_events(engine);
  bind_tensors(engine);
  bind_remarks(engine);
}

}  // namespace tensortap::python
