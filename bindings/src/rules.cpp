#include <nanobind/stl/function.h>

#include <unordered_set>

#include <tensortap/analysis.hpp>

#include "bindings.hpp"

namespace tensortap::python {
namespace {

/// Given a global step, says whether a rule fires there, what it lacks, or nothing to pass over it.
using Invoke = std::function<std::optional<std::variant<bool, std::string>>(int64_t)>;

/// A rule that is written in Python. It reads the trial itself, so it is asked once for each global
/// step, however many workers have that step.
class PythonRule : public Rule {
 public:
  PythonRule(std::string name, Invoke invoke)
      : name_(std::move(name)), invoke_(std::move(invoke)) {}

  void observe(const StepView& view) override {
    const Step step = view.step;  // The call may refresh the trial.
    if (step.complete == 0 || !asked_.insert(step.global_step()).second) return;
    const auto answer = invoke_(step.global_step());
    if (!answer) return;
    if (const auto* lack = std::get_if<std::string>(&*answer)) {
      needs_ = "what the trial lacks: " + *lack;
      return;
    }
    ++judged_;
    if (!std::get<bool>(*answer)) return;
    if (fired_++ == 0 || step.global_step() < first_.global_step()) first_ = step;
  }

  Verdict verdict() const override {
    if (fired_ == 0) return {.needs = judged_ > 0 ? "" : needs_};
    return {{{"", first_, std::numeric_limits<uint32_t>::max(),
              name_ + " fires at " + std::to_string(fired_) + " of " + std::to_string(judged_) +
                  " saved steps."}}};
  }

 private:
  std::string name_;
  Invoke invoke_;
  std::unordered_set<int64_t> asked_;
  size_t judged_ = 0;
  size_t fired_ = 0;
  Step first_;
  std::string needs_ = "a saved step";
};

RuleChoice python_rule(const std::string& name, const std::string& advice, const Invoke& invoke) {
  return RuleChoice(
      {.name = name,
       .severity = Severity::warning,
       .criterion = "",
       .advice = advice,
       .parameters = {},
       .create = [=](const RuleParameters&) { return std::make_unique<PythonRule>(name, invoke); },
       .across_workers = true,
       // It may have state of its own, so it must not be given a step twice.
       .live = true});
}

/// It opens a trial of its own, so that other threads need not wait their turn for so long.
Analysis follow_run(const std::filesystem::path& path, const std::vector<RuleChoice>& rules,
                    bool stop, const std::function<void(Finding)>& report) {
  const auto check_signals = [] {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  Trial trial = wait_for_trial(path, {}, check_signals);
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
  nb::class_<Excuse>(module, "Excuse", "Why a rule let a tensor pass.")
      .def_ro("tensor", &Excuse::tensor)
      .def_prop_ro("mode", [](const Excuse& self) { return self.step.mode; })
      .def_prop_ro("step", [](const Excuse& self) { return self.step.mode_step(); })
      .def_ro("worker", &Excuse::worker)
      .def_ro("reason", &Excuse::reason)
      .def("__repr__",
           [](const Excuse& self) { return nb::str("<{}: {}>").format(self.tensor, self.reason); });
  nb::class_<Coverage>(module, "Coverage", "What a verdict rests on.")
      .def_ro("steps", &Coverage::steps)
      .def_ro("saved_steps", &Coverage::saved_steps)
      .def_ro("limits", &Coverage::limits)
      .def("__repr__", [](const Coverage& self) {
        return nb::str("<{} of {} steps, with the limits {}>")
            .format(self.saved_steps, self.steps, self.limits);
      });
  nb::class_<RuleOutcome>(module, "RuleOutcome")
      .def_ro("name", &RuleOutcome::name)
      .def_prop_ro("status", [](const RuleOutcome& self) { return to_string(self.status); })
      .def_ro("needs", &RuleOutcome::needs)
      .def_ro("excuses", &RuleOutcome::excuses);
  nb::class_<Analysis>(module, "Analysis", "What the rules made of a trial.")
      .def_ro("rests_on", &Analysis::rests_on)
      .def_ro("findings", &Analysis::findings)
      .def_ro("rules", &Analysis::rules)
      .def_ro("inconclusive", &Analysis::inconclusive)
      .def_prop_ro("ok",
                   [](const Analysis& self) { return !self.found_fault() && !self.inconclusive; });
  nb::class_<RuleChoice>(module, "RuleChoice").def_static("in_python", &python_rule);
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
