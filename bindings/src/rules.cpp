#include <tensortap/analysis.hpp>

#include "bindings.hpp"

namespace tensortap::python {

void bind_rules(nb::module_& module) {
  nb::class_<Finding>(module, "Finding", "Something that went wrong.")
      .def_ro("rule", &Finding::rule)
      .def_prop_ro("severity", [](const Finding& self) { return to_string(self.severity); })
      .def_ro("tensor", &Finding::tensor)
      .def_prop_ro("mode", [](const Finding& self) { return self.step.mode; })
      .def_prop_ro("step", [](const Finding& self) { return self.step.mode_step(); })
      .def_ro("worker", &Finding::worker)
      .def_ro("message", &Finding::message)
      .def_ro("advice", &Finding::advice)
      .def_ro("consequence", &Finding::consequence);
}

}  // namespace tensortap::python
