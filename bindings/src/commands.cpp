// What trial-analyze does besides running rules.
#include <tensortap/assertion.hpp>
#include <tensortap/diff.hpp>
#include <tensortap/export.hpp>
#include <tensortap/report.hpp>

#include "bindings.hpp"

namespace tensortap::python {
namespace {

void bind_scope(nb::module_& module) {
  using Names = std::vector<std::string>;
  nb::class_<Scope>(module, "Scope")
      .def("__init__", [](Scope* self, Mode mode, std::string_view steps, const std::string& worker,
                          const Names& collections, const Names& regex) {
        new (self) Scope{mode, parse_step_range(steps), worker, collections,
                         std::vector<Pattern>(regex.begin(), regex.end())};
      });
}

void bind_assertions(nb::module_& module) {
  nb::class_<AssertionResult>(module, "AssertionResult")
      .def_prop_ro("status", [](const AssertionResult& self) { return to_string(self.status()); })
      .def_prop_ro("explanation", &AssertionResult::explanation);
  module.def("check", nb::overload_cast<const Trial&, std::string_view, const Scope&>(&check),
             InTurn());
}

void bind_diff(nb::module_& module) {
  nb::class_<Difference>(module, "Difference", "Where a tensor first differs, or what is missing.")
      .def_ro("tensor", &Difference::tensor)
      .def_ro("worker", &Difference::worker)
      .def_ro("message", &Difference::message)
      .def_prop_ro("mode", [](const Difference& self) { return self.step.mode; })
      .def_prop_ro("step", [](const Difference& self) { return self.step.mode_step(); })
      .def_prop_ro("basis", [](const Difference& self) { return to_string(self.basis); })
      .def("__repr__", [](const Difference& self) {
        return printable(describe_place(self.step, self.worker) + ": " + self.message);
      });
  nb::class_<Growth>(module, "Growth", "How far apart two runs are at one step.")
      .def_prop_ro("step", [](const Growth& self) { return self.step.mode_step(); })
      .def_ro("compared", &Growth::compared)
      .def_ro("differing", &Growth::differing)
      .def_ro("tensor", &Growth::tensor)
      .def_ro("relative", &Growth::relative);
  nb::class_<Diff>(module, "Diff", "How two trials differ. It is false if they do not.")
      .def_ro("differences", &Diff::differences)
      .def_ro("growth", &Diff::growth)
      .def_ro("withheld", &Diff::withheld)
      .def("__bool__", [](const Diff& self) { return !self.differences.empty(); });
  module.def(
      "diff",
      [](const Trial& first, const Trial& second, std::optional<double> rtol,
         std::optional<double> atol, bool common, const Scope& scope) {
        Diff result = diff(first, second, {Tolerance::of(rtol, atol), common, scope});
        if (result.status() == RuleStatus::not_evaluated) throw Error(result.obstacle);
        return result;
      },
      "first"_a, "second"_a, "rtol"_a.none(), "atol"_a.none(), "common"_a, "scope"_a, InTurn());
}

void bind_files(nb::module_& module) {
  using std::filesystem::path;
  module.def(
      "write_report",
      [](const Trial& trial, const path& file) { write_report(trial, analyze(trial), file); },
      InTurn());
  module.def(
      "export_data",
      [](const Trial& trial, const path& destination, std::string_view format, const Scope& scope,
         const std::vector<std::string>& statistics) {
        export_data(trial, destination, ExportOptions::of(format, statistics, scope));
      },
      InTurn());
}

}  // namespace

void bind_commands(nb::module_& module) {
  bind_scope(module);
  bind_assertions(module);
  bind_diff(module);
  bind_files(module);
}

}  // namespace tensortap::python
