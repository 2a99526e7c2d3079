#include "rule_runner.hpp"

#include "causes.hpp"
#include "trial_checks.hpp"

namespace tensortap {
namespace {

/// Throws for a collection that the trial does not have, which would otherwise select nothing.
void check_collections(const Trial& trial, const RuleChoice& choice) {
  if (!choice.parameters.values.contains("collection_names") || trial.tensors().empty()) return;
  for (const std::string& name : choice.parameters.list("collection_names"))
    trial.tensor_names({.collection = name});
}

/// Fills in what a rule leaves out of its findings, and turns those with an excuse into excuses.
void complete(Verdict& verdict, const RuleChoice& choice, const std::string& worker) {
  const RuleSpec& spec = choice.spec;
  const Severity least = choice.named ? Severity::warning : Severity::note;
  for (Finding& finding : std::exchange(verdict.findings, {})) {
    if (!finding.excuse.empty() && !choice.named) {
      verdict.excuses.push_back({finding.tensor, finding.step, finding.excuse});
      continue;
    }
    finding.rule = spec.name;
    finding.severity = std::max(least, std::min(finding.severity, spec.severity));
    if (!spec.across_workers) finding.worker = worker;
    if (finding.advice.empty()) finding.advice = spec.advice;
    verdict.findings.push_back(std::move(finding));
  }
  for (Excuse& excuse : verdict.excuses) {
    if (excuse.worker.empty()) excuse.worker = worker;
  }
}

}  // namespace

RuleRunner::RuleRunner(const Trial& trial, std::vector<RuleChoice> choices)
    : trial_(trial), choices_(choices.empty() ? choose_rules() : std::move(choices)), job_(trial) {}

RuleRunner::Worker& RuleRunner::worker_named(const std::string& name) {
  Worker*& worker = by_name_[name];
  if (worker != nullptr) return *worker;
  worker = &workers_.emplace_back(Worker{{trial_, name}});
  for (const RuleChoice& choice : choices_) {
    const bool exists = choice.spec.across_workers && workers_.size() > 1;
    worker->rules.push_back(exists ? workers_[0].rules[worker->rules.size()]
                                   : choice.spec.create(choice.parameters));
    worker->rules.back()->begin(trial_, name);
  }
  return *worker;
}

void RuleRunner::start_over() {
  job_ = JobReader(trial_);
  by_name_.clear();
  for (const Worker& old : std::exchange(workers_, {})) {
    Worker& worker = worker_named(old.tracker.worker());
    for (size_t choice = 0; choice < choices_.size(); ++choice) {
      if (choices_[choice].spec.live) worker.rules[choice] = old.rules[choice];
    }
  }
}

void RuleRunner::catch_up(const std::function<void(double)>& progress) {
  for (const RuleChoice& choice : choices_) check_collections(trial_, choice);
  facts_ = trial_.facts();
  for (const std::string& name : trial_.workers()) worker_named(name).tracker.learn(facts_);
  while (job_.next()) {
    Worker& worker = worker_named(job_.current().worker());
    const StepView view = worker.tracker.view_of(job_);
    for (const auto& rule : worker.rules) rule->observe(view);
    if (progress) progress(job_.progress());
  }
}

void RuleRunner::judge(size_t choice, Analysis& analysis) const {
  const RuleSpec& spec = choices_[choice].spec;
  RuleOutcome outcome{spec.name, RuleStatus::not_evaluated, "a saved step"};
  std::set<std::pair<std::string, std::string>> excused;
  std::string limit;
  for (const Worker& worker : workers_) {
    Verdict verdict = worker.rules[choice]->verdict();
    complete(verdict, choices_[choice], worker.tracker.worker());
    const bool evaluated = !verdict.findings.empty() || verdict.needs.empty();
    if (evaluated && outcome.status != RuleStatus::fired) outcome.status = RuleStatus::passed;
    if (&worker == &workers_.front())
      std::tie(outcome.needs, limit) = std::tie(verdict.needs, verdict.limit);
    for (Finding& finding : verdict.findings) {
      if (finding.severity != Severity::note) outcome.status = RuleStatus::fired;
      analysis.findings.push_back(std::move(finding));
    }
    for (Excuse& excuse : verdict.excuses) {
      if (excused.emplace(excuse.tensor, excuse.reason).second)
        outcome.excuses.push_back(std::move(excuse));
    }
    if (spec.across_workers) break;
  }
  if (outcome.status != RuleStatus::not_evaluated) outcome.needs.clear();
  if (!limit.empty()) analysis.rests_on.limits.push_back(limit);
  analysis.rules.push_back(std::move(outcome));
}

Analysis RuleRunner::analysis() const {
  CountsByWorker counts;
  for (const Worker& worker : workers_) counts[worker.tracker.worker()] = worker.tracker.counts();
  Analysis analysis{
      faults_of_the_run(trial_, facts_, counts), {}, false, coverage_of(trial_, facts_, counts)};
  bool any_evaluated = false;
  for (size_t choice = 0; choice < choices_.size(); ++choice) {
    judge(choice, analysis);
    const bool evaluated = analysis.rules.back().status != RuleStatus::not_evaluated;
    any_evaluated |= evaluated;
    analysis.inconclusive |= !evaluated && choices_[choice].named;
  }
  // A run that crashed before it saved anything has been judged all the same.
  const bool too_little = !any_evaluated || trial_.tensors().empty();
  analysis.inconclusive |= too_little && !analysis.found_fault();
  order_by_cause(analysis.findings);
  return analysis;
}

}  // namespace tensortap
