#include <tensortap/analysis.hpp>

#include <fmt/format.h>

#include <tensortap/hook_config.hpp>

#include "fact_finder.hpp"

namespace tensortap {
namespace {

std::vector<Verdict> judge_worker(const Trial& trial, const std::string& worker,
                                  const std::vector<RuleChoice>& choices) {
  std::vector<std::unique_ptr<Rule>> rules(choices.size());
  std::ranges::transform(choices, rules.begin(), [](const RuleChoice& choice) {
    return choice.spec.create(choice.parameters);
  });
  for (const auto& rule : rules) rule->begin(trial, worker);
  FactFinder facts;
  const std::vector<TensorInfo>& tensors = trial.tensors();
  for (StepReader reader(trial, worker); reader.next();) {
    const Step& step = reader.step();
    const std::span<const Record> records = reader.records();
    const StepView view{step, records, tensors, facts.update(step, records, tensors)};
    for (const auto& rule : rules) rule->observe(view);
  }
  std::vector<Verdict> verdicts(rules.size());
  std::ranges::transform(rules, verdicts.begin(), &Rule::verdict);
  return verdicts;
}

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

}  // namespace

std::string_view to_string(Severity severity) {
  return std::array{"note", "warning", "error"}.at(static_cast<size_t>(severity));
}

std::string_view to_string(RuleStatus status) {
  return std::array{"passed", "fired", "not_evaluated"}.at(static_cast<size_t>(status));
}

bool Analysis::found_fault() const {
  return std::ranges::any_of(
      findings, [](const Finding& finding) { return finding.severity != Severity::note; });
}

Analysis analyze(const Trial& trial, std::vector<RuleChoice> rules) {
  const bool named = !rules.empty();
  if (!named) {
    for (const RuleSpec& spec : builtin_rules()) rules.emplace_back(spec);
  }
  Analysis analysis;
  for (const RuleChoice& rule : rules)
    analysis.rules.push_back({rule.spec.name, RuleStatus::not_evaluated, {}});
  std::vector<Finding> symptoms;
  for (const std::string& worker : trial.workers()) {
    std::vector<Verdict> verdicts = judge_worker(trial, worker, rules);
    for (size_t i = 0; i < rules.size(); ++i) {
      const RuleSpec& spec = rules[i].spec;
      RuleOutcome& outcome = analysis.rules[i];
      if (outcome.status == RuleStatus::not_evaluated) outcome.needs = verdicts[i].needs;
      if (outcome.status == RuleStatus::not_evaluated && outcome.needs.empty())
        outcome.status = RuleStatus::passed;
      for (Finding& finding : verdicts[i].findings) {
        outcome.status = RuleStatus::fired;
        finding.rule = spec.name;
        finding.severity = spec.severity;
        finding.worker = worker;
        finding.advice = spec.advice;
        (spec.symptom ? symptoms : analysis.findings).push_back(std::move(finding));
      }
    }
  }
  std::ranges::stable_sort(analysis.findings, {}, [](const Finding& finding) {
    return std::tuple(!is_ranked(finding.worker), finding.step.global_step(), finding.order);
  });
  analysis.findings.insert(analysis.findings.end(), symptoms.begin(), symptoms.end());
  add_trial_findings(trial, analysis.findings);
  const auto unevaluated =
      std::ranges::count(analysis.rules, RuleStatus::not_evaluated, &RuleOutcome::status);
  analysis.inconclusive = named ? unevaluated > 0 : unevaluated == std::ssize(rules);
  return analysis;
}

}  // namespace tensortap
