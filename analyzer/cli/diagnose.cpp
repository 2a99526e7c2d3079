#include <fmt/ranges.h>

#include <tensortap/analysis.hpp>

#include "commands.hpp"
#include "diagnosis_text.hpp"
#include "junit.hpp"
#include "output.hpp"
#include "terminal.hpp"

namespace tensortap::cli {
namespace {

Json to_json(const Analysis& analysis) {
  const Coverage& seen = analysis.rests_on;
  Json json{{"rests_on",
             {{"steps", seen.steps}, {"saved_steps", seen.saved_steps}, {"limits", seen.limits}}},
            {"findings", Json::array()},
            {"rules", Json::array()}};
  for (const Finding& finding : analysis.findings) {
    Json& entry = json["findings"].emplace_back(finding_json(finding));
    entry["advice"] = finding.advice;
    entry["consequence"] = finding.consequence;
  }
  for (const RuleOutcome& rule : analysis.rules) {
    Json& entry =
        json["rules"].emplace_back(Json{{"name", rule.name}, {"status", to_string(rule.status)}});
    if (rule.status == RuleStatus::not_evaluated) entry["needs"] = rule.needs;
    for (const Excuse& excuse : rule.excuses) {
      entry["excuses"].push_back({{"tensor", excuse.tensor},
                                  {"mode", to_string(excuse.step.mode)},
                                  {"step", excuse.step.mode_step()},
                                  {"worker", excuse.worker},
                                  {"reason", excuse.reason}});
    }
  }
  return json;
}

/// A case for each rule, and one for what is wrong with the trial itself.
std::vector<TestCase> to_cases(const Analysis& analysis) {
  using enum TestCase::Result;
  std::vector<TestCase> cases;
  for (const RuleOutcome& rule : analysis.rules) {
    if (rule.status != RuleStatus::not_evaluated) {
      cases.push_back({rule.name, passed});
    } else {
      cases.push_back(
          {rule.name, analysis.inconclusive ? error : skipped, "It needs " + rule.needs + "."});
    }
  }
  for (const Finding& finding : analysis.findings) {
    if (finding.severity == Severity::note) continue;
    auto own = std::ranges::find(cases, finding.rule, &TestCase::name);
    if (own == cases.end()) own = cases.insert(own, {finding.rule, passed});
    if (own->result == failed) continue;
    *own = {finding.rule, failed,
            fmt::format("{}: {} {}", place_of(finding), finding.message, finding.advice)};
  }
  return cases;
}

/// A job that was started a moment ago may not have made its directory yet.
Trial open_trial(const Options& options) {
  if (!options.follow) return Trial(options.directory);
  constexpr std::chrono::seconds patience(30);
  bool said = false;
  return wait_for_trial(options.directory, patience, [&] {
    if (!std::exchange(said, true))
      warn(fmt::format("waiting for a run to begin in {}", options.directory));
  });
}

Analysis run_rules(Trial& trial, const std::vector<RuleChoice>& rules, const Options& options) {
  if (!options.follow) {
    ProgressBar bar;
    return analyze(trial, rules, [&](double done) { bar.show(done); });
  }
  const auto report = [&](const Finding& finding) {
    // Standard output holds one document, unless it is text.
    if (options.format != "text") return warn(heading_of(finding) + ": " + finding.message);
    print_finding(finding);
    print_line();
    std::fflush(stdout);
  };
  return follow(trial, rules, {.stop = options.stop, .report = report});
}

}  // namespace

int diagnose(const Options& options) {
  const std::vector<RuleChoice> rules = choose_rules(options.rules, options.rules_file);
  Trial trial = open_trial(options);
  const Analysis analysis = run_rules(trial, rules, options);
  if (options.json()) {
    print_json(to_json(analysis));
  } else if (options.format == "junit") {
    print_junit("tensortap.rules", to_cases(analysis));
  } else {
    print_line(summary_of(trial));
    print_diagnosis(analysis);
  }
  if (analysis.inconclusive) {
    warn(options.rules.empty() ? "no rule could be evaluated on what the trial holds"
                               : "a rule that was asked for could not be evaluated");
    return could_not_do_it;
  }
  return analysis.found_fault() ? something_wrong : nothing_wrong;
}

}  // namespace tensortap::cli
