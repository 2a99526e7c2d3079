// The engine's calls, as Python sees them.

#include <tensortap/gpu.hpp>

#include "bindings.hpp"
#include "engine.hpp"

namespace tensortap::python {
namespace {

/// Binds a method of one of the engine's members as the engine's own.
template <typename Member, typename Result, typename... Arguments>
auto of(Member Engine::* member, Result (Member::*method)(Arguments...)) {
  return [=](Engine& self, Arguments... arguments) -> Result {
    return (self.*member.*method)(arguments...);
  };
}

/// The same for an event of the loop, which answers with the step's serial number.
template <typename... Arguments>
auto event(void (ImplicitSteps::*method)(Arguments...)) {
  return [=](Engine& self, Arguments... arguments) {
    (self.steps.*method)(arguments...);
    return self.serial();
  };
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
  module.def("optimizer_name", &optimizer_name);
  module.def("learning_rate_info", &learning_rate_info);
}

void bind_loop(nb::class_<Engine>& engine) {
  engine.def("add_optimizer", of(&Engine::steps, &ImplicitSteps::add_optimizer))
      .def("add_scaler", of(&Engine::steps, &ImplicitSteps::add_scaler))
      .def("enter_scope", event(&ImplicitSteps::enter_scope))
      .def("end", event(&ImplicitSteps::end), WithoutGil())
      .def("model_called", event(&ImplicitSteps::model_called))
      .def("loss_seen", of(&Engine::steps, &ImplicitSteps::loss_seen))
      .def("backward_seen", event(&ImplicitSteps::backward_seen))
      .def("update_begins", event(&ImplicitSteps::update_begins))
      .def("optimizer_stepped", event(&ImplicitSteps::optimizer_stepped), WithoutGil())
      .def("scaler_updated", event(&ImplicitSteps::scaler_updated), WithoutGil())
      .def("serial", &Engine::serial)
      .def("in_scope", [](const Engine& self) { return self.steps.in_scope(); })
      .def("due_roles", [](const Engine& self) { return self.hook.due_roles().bits(); })
      .def("default_mode", [](const Engine& self) { return self.hook.default_mode(); })
      .def("start", of(&Engine::hook, &Hook::start), WithoutGil())
      .def("set_mode", of(&Engine::hook, &Hook::set_mode))
      .def("set_step", of(&Engine::hook, &Hook::set_step))
      .def("set_loss_scale",
           [](Engine& self, const AnyArray& scale) { self.hook.set_loss_scale(view_of(scale)); })
      .def("observe_overflow",
           [](Engine& self, const AnyArray& found) { self.hook.observe_overflow(view_of(found)); })
      .def("should_stop", of(&Engine::hook, &Hook::should_stop))
      .def("dump", of(&Engine::hook, &Hook::dump), WithoutGil())
      .def("observe_update", [](Engine& self) { self.hook.observe(Update::applied); })
      .def("flush", of(&Engine::hook, &Hook::flush), WithoutGil())
      .def("close", of(&Engine::hook, &Hook::close), WithoutGil())
      .def("close_or_discard", of(&Engine::hook, &Hook::close_or_discard), WithoutGil());
}

void record_all(Engine& self, const std::vector<Id>& ids, const std::vector<AnyArray>& arrays,
                const std::set<Id>& frozen, const std::map<Id, std::pair<Shape, Shape>>& shards) {
  std::vector<Handover> tensors;
  tensors.reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    tensors.push_back({id_of(ids[i]), view_of(arrays.at(i)), frozen.contains(ids[i])});
    if (const auto shard = shards.find(ids[i]); shard != shards.end())
      tensors.back().shard = {shard->second.first, shard->second.second};
  }
  self.hook.record(tensors);
}

void bind_tensors(nb::class_<Engine>& engine) {
  engine.def("add_model", of(&Engine::names, &ModelNames::add_model))
      .def("layer_name", of(&Engine::names, &ModelNames::layer))
      .def("start_pass", of(&Engine::layers, &LayerIds::start_pass))
      .def(
          "next_in_layer",
          [](Engine& self, const std::string& layer, std::string_view operation, Role role) {
            const LayerIds::Ids& ids = self.layers.next(self.hook, layer, role, operation);
            return std::pair(self.if_due(ids.value), self.if_due(ids.gradient));
          },
          "The ids of a layer's next tensor and of its gradient, each if it is due.")
      .def("declare",
           [](Engine& self, const TensorInfo& info) { return number_of(self.hook.declare(info)); })
      .def("name_of", [](const Engine& self, Id id) { return self.hook.name_of(id_of(id)); })
      .def(
          "describe",
          [](Engine& self, Id id, const std::string& consumer) {
            self.hook.declare({.name = self.hook.name_of(id_of(id)), .consumer = consumer});
          },
          "id"_a, "consumer"_a)
      .def("is_activation",
           [](const Engine& self, Id id) {
             return activation_of(self.hook.info_of(id_of(id)).operation) != Activation::none;
           })
      .def("is_due", [](const Engine& self, Id id) { return self.hook.request(id_of(id)).due; })
      .def("wants_elements",
           [](const Engine& self, Id id) { return self.hook.request(id_of(id)).whole; })
      .def("record", &record_all, "ids"_a, "arrays"_a, "frozen"_a, "shards"_a, WithoutGil())
      .def("record_number",
           [](Engine& self, Id id, double value) {
             self.hook.record(id_of(id), {&value, DType::float64});
           })
      .def(
          "record_late",
          [](Engine& self, Id id, const AnyArray& array) {
            self.hook.record_late(id_of(id), view_of(array));
          },
          WithoutGil())
      .def(
          "record_sparse",
          [](Engine& self, Id id, const AnyArray& values, const AnyArray& indices,
             const Shape& shape) {
            self.hook.record_sparse(id_of(id), view_of(values), view_of(indices), shape);
          },
          WithoutGil())
      .def("claim_gradients",
           [](Engine& self, const std::vector<Id>& numbers) {
             std::vector<TensorId> ids(numbers.size());
             std::ranges::transform(numbers, ids.begin(), id_of);
             std::set<Id> missing;
             for (const TensorId id : self.hook.claim_gradients(ids)) missing.insert(number_of(id));
             return missing;
           })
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
      .def("report_gap",
           [](Engine& self, const std::string& text) { self.hook.report(Note::Kind::gap, text); })
      .def("report_not_observed", [](Engine& self, const std::string& text) {
        self.hook.report(Note::Kind::not_observed, text);
      });
}

}  // namespace

void bind_capture(nb::module_& module) {
  bind_names(module);
  module.def("gpu_available", &gpu_available);
  nb::class_<OnStream>(module, "OnStream").def(nb::init<DlArray, uintptr_t>());
  nb::class_<Engine> engine(module, "Engine");
  engine.def(nb::init<const HookConfig&>(), "config"_a, WithoutGil())
      .def("configure", of(&Engine::hook, &Hook::configure), nb::rv_policy::reference_internal);
  bind_loop(engine);
  bind_tensors(engine);
}

}  // namespace tensortap::python
