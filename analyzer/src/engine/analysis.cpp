#include <tensortap/analysis.hpp>

#include "rule_runner.hpp"

namespace tensortap {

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

Analysis analyze(const Trial& trial, std::vector<RuleChoice> rules,
                 const std::function<void(double)>& progress) {
  RuleRunner runner(trial, std::move(rules));
  runner.catch_up(progress);
  return runner.analysis();
}

}  // namespace tensortap
