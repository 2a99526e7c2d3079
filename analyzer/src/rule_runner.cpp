#include "rule_runner.hpp"

#include <fmt/format.h>

#include "causes.hpp"

namespace tensortap {
namespace {

/// What is wrong with the trial itself, whatever the rules are.
void add_trial_findings(const Trial& trial, std::vector<Finding>& findings) {
  for (const Note& note : trial.notes()) {
    if (note.kind != Note::Kind::gap) continue;
    const int64_t span = note.last_step - note.counters[Mode::global];
    findings.push_back(
        {"",
         {.counters = note.counters, .mode = note.mode},
         0,
         fmt::format("The trial lacks data from here{}: {}",
                     span > 0 ? fmt::format(" for {} steps", span + 1) : "", note.text),
         "capture_gap",
         Severity::warning,
         note.worker,
         "The rules could not see what is missing."});
  }
  if (trial.state() != TrialState::interrupted) return;
  const std::vector<int64_t> steps = trial.steps(Mode::global, true);
  findings.push_back(
      {"", steps.empty() ? Step() : trial.step(steps.back()), 0,
       "The run died without closing its hook; this is the last step that was saved.",
       "interrupted", Severity::note});
}

/// Throws for a collection that the trial does not have, which would otherwise select nothing.
void check_collections(const Trial& trial, const RuleChoice& choice) {
  if (!choice.parameters.values.contains("collection_names") || trial.tensors().empty()) return;
  for (const std::string& name : choice.parameters.list("collection_names"))
    trial.tensor_names({.collection = name});
}

}  // namespace

RuleRunner::RuleRunner(const Trial& trial, std::vector<RuleChoice> choices)
    : trial_(trial), choices_(choices.empty() ? choose_rules() : std::move(choices)) {}

void RuleRunner::add_worker(const std::string& name) {
  Worker& worker = workers_.emplace_back(Worker{name, {trial_, name}});
  for (const RuleChoice& choice : choices_) {
    const bool exists = choice.spec.across_workers && workers_.size() > 1;
    worker.rules.push_back(exists ? workers_[0].rules[worker.rules.size()]
                                  : choice.spec.create(choice.parameters));
    worker.rules.back()->begin(trial_, name);
  }
}

void RuleRunner::start_over() {
  for (const Worker& old : std::exchange(workers_, {})) {
    add_worker(old.name);
    for (size_t choice = 0; choice < choices_.size(); ++choice) {
      if (choices_[choice].spec.live) workers_.back().rules[choice] = old.rules[choice];
    }
  }
}

void RuleRunner::catch_up(const std::function<void(double)>& progress) {
  for (const RuleChoice& choice : choices_) check_collections(trial_, choice);
  for (const std::string& name : trial_.workers()) {
    if (std::ranges::count(workers_, name, &Worker::name) == 0) add_worker(name);
  }
  double done = 0;
  for (Worker& worker : workers_) {
    while (const std::optional<StepView> view = worker.steps.next()) {
      for (const auto& rule : worker.rules) rule->observe(*view);
      if (progress)
        progress((done + worker.steps.progress()) / static_cast<double>(workers_.size()));
    }
    ++done;
  }
}

RuleOutcome RuleRunner::judge(size_t choice, std::vector<Finding>& findings) const {
  const RuleSpec& spec = choices_[choice].spec;
  const Severity least = choices_[choice].named ? Severity::warning : Severity::note;
  RuleOutcome outcome{spec.name, RuleStatus::not_evaluated, {}};
  for (const Worker& worker : workers_) {
    Verdict verdict = worker.rules[choice]->verdict();
    if (outcome.status == RuleStatus::not_evaluated) {
      outcome.needs = verdict.findings.empty() ? verdict.needs : "";
      if (outcome.needs.empty()) outcome.status = RuleStatus::passed;
    }
    for (Finding& finding : verdict.findings) {
      finding.rule = spec.name;
      finding.severity = std::max(least, std::min(finding.severity, spec.severity));
      if (!spec.across_workers) finding.worker = worker.name;
      if (finding.advice.empty()) finding.advice = spec.advice;
      if (finding.severity != Severity::note) outcome.status = RuleStatus::fired;
      findings.push_back(std::move(finding));
    }
    if (spec.across_workers) break;
  }
  return outcome;
}

Analysis RuleRunner::analysis() const {
  Analysis analysis;
  bool any_evaluated = false;
  for (size_t choice = 0; choice < choices_.size(); ++choice) {
    const bool evaluated = analysis.rules.emplace_back(judge(choice, analysis.findings)).status !=
                           RuleStatus::not_evaluated;
    any_evaluated |= evaluated;
    analysis.inconclusive |= !evaluated && choices_[choice].named;
  }
  analysis.inconclusive |= !any_evaluated;
  order_by_cause(analysis.findings, choices_);
  add_trial_findings(trial_, analysis.findings);
  std::ranges::stable_partition(
      analysis.findings, [](const Finding& finding) { return finding.severity != Severity::note; });
  return analysis;
}

}  // namespace tensortap
