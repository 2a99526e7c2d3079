// What trial-analyze does besides running rules.
#include <tensortap/assertion.hpp>

#include "bindings.hpp"

namespace tensortap::python {
namespace {

void bind_scope(nb::module_& module) {
  nb::class_<Scope>(module, "Scope")
      .def(
          "__init__",
          [](Scope* self, Mode mode, std::string_view steps, const std::string& worker,
             const std::optional<std::string>& collection, const std::vector<std::string>& regex) {
            new (self) Scope{mode, parse_step_range(steps), worker, collection,
                             std::vector<Pattern>(regex.begin(), regex.end())};
          },
          "mode"_a, "steps"_a, "worker"_a, "collection"_a.none(), "regex"_a);
}

void bind_assertions(nb::module_& module) {
  nb::class_<AssertionResult>(module, "AssertionResult")
      .def_prop_ro("status", [](const AssertionResult& self) { return to_string(self.status()); })
      .def_prop_ro("explanation", &AssertionResult::explanation);
  module.def("check", nb::overload_cast<const Trial&, std::string_view, const Scope&>(&check),
             InTurn());
}

}  // namespace

void bind_commands(nb::module_& module) {
  bind_scope(module);
  bind_assertions(module);
}

}  // namespace tensortap::python
