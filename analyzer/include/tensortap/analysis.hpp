#pragma once

#include <tensortap/rule.hpp>

namespace tensortap {

/// The rules that come with tensortap.
const std::vector<RuleSpec>& builtin_rules();

/// A rule with values for its parameters.
struct RuleChoice {
  RuleSpec spec;
  RuleParameters parameters;

  /// Fills in defaults around `given`. Throws ConfigError for a bad name or value.
  explicit RuleChoice(RuleSpec rule, const std::map<std::string, std::string>& given = {});
  /// Reads `NAME[:param=value,...]`, for a built-in rule in snake_case or CamelCase.
  static RuleChoice parse(std::string_view text);
};

enum class RuleStatus : uint8_t { passed, fired, not_evaluated };

/// The enumerator's own name.
std::string_view to_string(RuleStatus status);

struct RuleOutcome {
  std::string name;
  RuleStatus status;
  /// What it needs, if it was not evaluated.
  std::string needs;
};

/// What the rules made of a trial.
struct Analysis {
  /// Root cause first: by step, then by order of execution. Side writers' findings, symptoms
  /// and notes come last.
  std::vector<Finding> findings;
  std::vector<RuleOutcome> rules;
  /// No rule could be evaluated, or one that was asked for by name could not.
  bool inconclusive = false;

  /// Whether any finding is a warning or an error.
  bool found_fault() const;
};

/// Runs `rules`, or every built-in rule if none is given, over each worker's steps. Gaps in the
/// trial are findings too.
Analysis analyze(const Trial& trial, std::vector<RuleChoice> rules = {});

}  // namespace tensortap
