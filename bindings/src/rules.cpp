#include <nanobind/stl/function.h>

#include <tensortap/analysis.hpp>

#include "bindings.hpp"

namespace tensortap::python {
namespace {

/// Stands for a rule that has already run in Python, so that its findings are ranked with the rest.
struct Judged : Rule {
  explicit Judged(Verdict given) : given(std::move(given)) {}
  void observe(const StepView& /*view*/) override {}
  Verdict verdict() const override { return given; }

  Verdict given;
};

RuleChoice judged(const std::string& name, const std::string& advice,
                  const std::optional<Step>& first, const std::string& message,
                  const std::string& needs) {
  Verdict verdict{.needs = needs};
  if (first)
    verdict.findings.push_back({"", *first, std::numeric_limits<uint32_t>::max(), message});
  return RuleChoice(
      {.name = name,
       .severity = Severity::warning,
       .criterion = "",
       .advice = advice,
       .parameters = {},
       .create = [=](const RuleParameters&) { return std::make_unique<Judged>(verdict); },
       .across_workers = true});
}

/// It opens a trial of its own, so that other threads need not wait their turn for so long.
Analysis follow_run(const std::filesystem::path& path, const std::vector<RuleChoice>& rules,
                    bool stop, const std::function<void(Finding)>& report) {
  Trial trial(path);
  const auto check_signals = [] {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return follow(trial, rules, {stop, report, check_signals});
}

}  // namespace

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
      .def_ro("consequence", &Finding::consequence)
      .def("__repr__", [](const Finding& self) {
        return nb::str("<{} at step {}: {}>")
            .format(self.rule, self.step.mode_step(), self.message);
      });
  nb::class_<RuleOutcome>(module, "RuleOutcome")
      .def_ro("name", &RuleOutcome::name)
      .def_prop_ro("status", [](const RuleOutcome& self) { return to_string(self.status); })
      .def_ro("needs", &RuleOutcome::needs);
  nb::class_<Analysis>(module, "Analysis", "What the rules made of a trial.")
      .def_ro("findings", &Analysis::findings)
      .def_ro("rules", &Analysis::rules)
      .def_ro("inconclusive", &Analysis::inconclusive)
      .def_prop_ro("ok",
                   [](const Analysis& self) { return !self.found_fault() && !self.inconclusive; });
  nb::class_<RuleChoice>(module, "RuleChoice")
      .def_static("judged", &judged, "name"_a, "advice"_a, "first"_a.none(), "message"_a,
                  "needs"_a);
  module.def("choose_rules", &choose_rules);
  module.def(
      "analyze",
      [](const Trial& trial, const std::vector<RuleChoice>& rules) {
        return analyze(trial, rules);
      },
      InTurn());
  module.def("follow", &follow_run, WithoutGil());
}

}  // namespace tensortap::python
