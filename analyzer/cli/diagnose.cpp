#include <fmt/ranges.h>

#include <set>

#include <tensortap/analysis.hpp>

#include "commands.hpp"
#include "output.hpp"

namespace tensortap::cli {
namespace {

constexpr size_t most_others_named = 3;

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json to_json(const Analysis& analysis) {
  Json json{{"findings", Json::array()}, {"rules", Json::array()}};
  for (const Finding& finding : analysis.findings) {
    json["findings"].push_back({{"rule", finding.rule},
                                {"severity", to_string(finding.severity)},
                                {"tensor", or_null(finding.tensor)},
                                {"mode", to_string(finding.step.mode)},
                                {"step", finding.step.mode_step()},
                                {"worker", or_null(finding.worker)},
                                {"message", finding.message}});
  }
  for (const RuleOutcome& rule : analysis.rules) {
    json["rules"].push_back({{"name", rule.name}, {"status", to_string(rule.status)}});
    if (rule.status == RuleStatus::not_evaluated) json["rules"].back()["needs"] = rule.needs;
  }
  return json;
}

/// Prints a rule's first finding, and names the tensors of its others.
void print_finding(const Finding& first, const std::vector<Finding>& all, bool with_advice) {
  print_line();
  print_line(fmt::format("{}: {} at {} step {}{}", to_string(first.severity), first.rule,
                         to_string(first.step.mode), first.step.mode_step(),
                         first.worker.empty() ? "" : " on " + first.worker));
  print_paragraph(first.message, 2);
  std::vector<std::string> others;
  for (const Finding& finding : all) {
    if (finding.rule != first.rule || &finding == &first) continue;
    others.push_back((finding.tensor.empty() ? finding.message : finding.tensor) +
                     (finding.worker == first.worker ? "" : " on " + finding.worker));
  }
  if (others.size() > most_others_named + 1) {
    others[most_others_named] = fmt::format("and {} more", others.size() - most_others_named);
    others.resize(most_others_named + 1);
  }
  if (!others.empty()) print_paragraph(fmt::format("Likewise: {}.", fmt::join(others, ", ")), 2);
  if (with_advice) print_paragraph(first.advice, 2);
}

void print_text(const Trial& trial, const Analysis& analysis) {
  print_line(summary_of(trial));
  std::set<std::string> printed;
  for (const Finding& finding : analysis.findings) {
    if (printed.insert(finding.rule).second)
      print_finding(finding, analysis.findings, printed.size() == 1);
  }
  print_line();
  std::vector<std::string> passed;
  for (const RuleOutcome& rule : analysis.rules) {
    if (rule.status == RuleStatus::passed) passed.push_back(rule.name);
  }
  if (!analysis.found_fault() && !analysis.inconclusive) print_line("Nothing went wrong.");
  if (!passed.empty()) print_paragraph(fmt::format("Passed: {}.", fmt::join(passed, ", ")), 0);
  for (const RuleOutcome& rule : analysis.rules) {
    if (rule.status == RuleStatus::not_evaluated)
      print_paragraph(fmt::format("Not evaluated: {} needs {}.", rule.name, rule.needs), 0);
  }
}

}  // namespace

int diagnose(const Options& options) {
  std::vector<RuleChoice> rules;
  std::ranges::transform(options.rules, std::back_inserter(rules), RuleChoice::parse);
  const Trial trial(options.directory);
  const Analysis analysis = analyze(trial, rules);
  if (options.json()) {
    print_json(to_json(analysis));
  } else {
    print_text(trial, analysis);
  }
  if (analysis.inconclusive) {
    warn(rules.empty() ? "no rule could be evaluated"
                       : "a rule that was asked for could not be evaluated");
    return could_not_do_it;
  }
  return analysis.found_fault() ? something_wrong : nothing_wrong;
}

}  // namespace tensortap::cli
