#include "diagnosis_text.hpp"

#include <fmt/ranges.h>

#include <set>

#include <tensortap/scope.hpp>

#include "output.hpp"
#include "terminal.hpp"

namespace tensortap::cli {
namespace {

using Findings = std::span<const Finding>;

constexpr size_t most_others_named = 3;
constexpr size_t most_causes_in_full = 3;

/// The findings from the first on that share its rule.
Findings same_rule(Findings findings) {
  const auto end = std::ranges::find_if(
      findings, [&](const Finding& finding) { return finding.rule != findings[0].rule; });
  return {findings.begin(), end};
}

/// "fc1.weight, fc2.weight on worker_1, fc3.weight, and 5 more", as they differ from `first`.
std::string names_of(Findings findings, const Finding& first, size_t most) {
  std::vector<std::string> names;
  for (const Finding& finding : findings.first(std::min(findings.size(), most))) {
    const bool same_tensor = finding.tensor == first.tensor && &finding != &first;
    names.push_back(finding.tensor.empty() || same_tensor
                        ? place_of(finding)
                        : finding.tensor +
                              (finding.worker == first.worker ? "" : " on " + finding.worker));
  }
  if (findings.size() > most) names.push_back(fmt::format("and {} more", findings.size() - most));
  return fmt::to_string(fmt::join(names, ", "));
}

std::string in_brief(Findings findings) {
  const Finding& first = findings[0];
  const std::string line = fmt::format("{} at {} step {}", first.rule, to_string(first.step.mode),
                                       first.step.mode_step());
  return first.tensor.empty() ? line : line + ": " + names_of(findings, first, 1);
}

/// `findings` is a cause and its consequences.
void print_cause(Findings findings) {
  const Finding& cause = findings[0];
  print_line();
  print_finding(cause);
  const Findings likewise = same_rule(findings).subspan(1);
  if (likewise.size() == 1) {
    print_paragraph(fmt::format("At {}: {}", place_of(likewise[0]), likewise[0].message), 2);
  } else if (!likewise.empty()) {
    print_paragraph(fmt::format("Likewise: {}.", names_of(likewise, cause, most_others_named)), 2);
  }
  print_paragraph(cause.advice, 2);
  Findings rest = findings.subspan(1 + likewise.size());
  if (!rest.empty()) print_line("  It led to:");
  for (; !rest.empty(); rest = rest.subspan(same_rule(rest).size()))
    print_paragraph(in_brief(same_rule(rest)), 4);
}

void print_faults(Findings faults) {
  for (size_t printed = 0; !faults.empty(); ++printed) {
    const auto end = std::ranges::find(faults.subspan(1), false, &Finding::consequence);
    const Findings group(faults.begin(), end);
    faults = faults.subspan(group.size());
    if (printed < most_causes_in_full) {
      print_cause(group);
      continue;
    }
    if (printed == most_causes_in_full) print_line();
    print_paragraph(fmt::format("{}: {}", to_string(group[0].severity), in_brief(same_rule(group))),
                    0);
  }
}

void print_notes(Findings notes) {
  if (!notes.empty()) print_line();
  std::set<std::string> printed;
  for (const Finding& note : notes) {
    if (!printed.insert(note.rule).second) continue;
    const auto others = std::ranges::count(notes, note.rule, &Finding::rule) - 1;
    print_paragraph(fmt::format("{}: {}{}", heading_of(note), note.message,
                                others > 0 ? fmt::format(" ({} more like it)", others) : ""),
                    0);
  }
}

void print_rules(const Analysis& analysis) {
  std::vector<std::string> passed;
  std::vector<std::string> lacks;
  for (const RuleOutcome& rule : analysis.rules) {
    if (rule.status == RuleStatus::passed) passed.push_back(rule.name);
    if (rule.status == RuleStatus::not_evaluated)
      lacks.push_back(fmt::format("{} needs {}", rule.name, rule.needs));
  }
  if (passed.size() > most_others_named) {
    print_line(fmt::format("Passed: {} rules.", passed.size()));
  } else if (!passed.empty()) {
    print_line(fmt::format("Passed: {}.", fmt::join(passed, ", ")));
  }
  if (lacks.size() > most_others_named) {
    print_line(
        fmt::format("Not evaluated: {} rules; --format json says what each needs.", lacks.size()));
  } else if (!lacks.empty()) {
    print_paragraph(fmt::format("Not evaluated: {}.", fmt::join(lacks, "; ")), 0);
  }
}

}  // namespace

std::string place_of(const Finding& finding) {
  return describe_place(finding.step, finding.worker);
}

std::string heading_of(const Finding& finding) {
  return fmt::format("{}: {} at {}", to_string(finding.severity), finding.rule, place_of(finding));
}

void print_finding(const Finding& finding) {
  print_coloured(heading_of(finding),
                 finding.severity == Severity::error ? Colour::red : Colour::yellow);
  print_paragraph(finding.message, 2);
}

void print_diagnosis(const Analysis& analysis) {
  const std::vector<std::string>& limits = analysis.rests_on.limits;
  print_paragraph(fmt::to_string(fmt::join(limits, " ")), 0);
  const auto first_note = std::ranges::find(analysis.findings, Severity::note, &Finding::severity);
  print_faults({analysis.findings.begin(), first_note});
  print_notes({first_note, analysis.findings.end()});
  print_line();
  if (!analysis.found_fault() && !analysis.inconclusive)
    print_coloured(limits.empty() ? "Nothing went wrong." : "Nothing went wrong in what was seen.",
                   Colour::green);
  print_rules(analysis);
}

}  // namespace tensortap::cli
