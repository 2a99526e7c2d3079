#pragma once

#include <chrono>

#include <tensortap/rule.hpp>

namespace tensortap {

/// The rules that come with tensortap.
const std::vector<RuleSpec>& builtin_rules();

/// A rule with values for its parameters.
struct RuleChoice {
  RuleSpec spec;
  RuleParameters parameters;
  /// It was asked for by name. Then it must be evaluated, and its notes count as warnings.
  bool named = true;

  /// Fills in defaults around `given`. Throws ConfigError for a bad name or value.
  explicit RuleChoice(RuleSpec rule, const std::map<std::string, std::string>& given = {});
  /// Reads `NAME[:param=value,...]`, for a built-in rule in snake_case or CamelCase.
  static RuleChoice parse(std::string_view text);
};

/// The rules that `texts` name, in the form that `RuleChoice::parse` reads, or else all built-in
/// ones. `file` is a JSON object that gives a rule an object of parameters, which `texts` override,
/// or `false` to leave it out. Throws ConfigError.
std::vector<RuleChoice> choose_rules(const std::vector<std::string>& texts = {},
                                     const std::filesystem::path& file = {});

/// A rule has fired if it has found a warning or an error.
enum class RuleStatus : uint8_t { passed, fired, not_evaluated };

/// The enumerator's own name.
std::string_view to_string(RuleStatus status);

struct RuleOutcome {
  std::string name;
  RuleStatus status;
  /// What it needs, if it was not evaluated.
  std::string needs;
  /// One for each tensor and reason.
  std::vector<Excuse> excuses{};
};

/// What a verdict rests on.
struct Coverage {
  /// The run's steps up to the last that was saved, and how many of them were saved.
  int64_t steps = 0;
  int64_t saved_steps = 0;
  /// A sentence for each thing that the rules could not see, such as "No loss was saved."
  std::vector<std::string> limits{};
};

/// What the rules made of a trial.
struct Analysis {
  /// Errors, then warnings, then notes. Causes are in order of step and execution, and each is
  /// followed by its consequences.
  std::vector<Finding> findings;
  std::vector<RuleOutcome> rules;
  /// The trial has too little to judge, or a rule that was asked for by name lacked its data.
  bool inconclusive = false;
  Coverage rests_on{};

  /// Whether any finding is a warning or an error.
  bool found_fault() const;
};

/// Runs `rules`, or every built-in rule if none is given, over each worker's steps. A run that
/// crashed or was killed, a missing worker and a gap in the trial are findings too. `progress` is
/// told now and then what share is done.
Analysis analyze(const Trial& trial, std::vector<RuleChoice> rules = {},
                 const std::function<void(double)>& progress = {});

struct FollowOptions {
  /// At the first error, ask the run to stop; see Hook::should_stop.
  bool stop = false;
  /// Receives the first settled finding of each rule, while the run goes on.
  std::function<void(const Finding&)> report{};
  /// Called before each wait for more steps. It may throw to give up.
  std::function<void()> waiting{};
};

/// Opens the trial of a run that may not have begun. It waits `patience` for a hook to be made, and
/// then throws as Trial's constructor does.
/// `waiting` is called before each wait, and may throw to give up.
Trial wait_for_trial(const std::filesystem::path& directory, std::chrono::seconds patience,
                     const std::function<void()>& waiting);

/// Like `analyze`, but keeps refreshing the trial until its run has ended or died.
Analysis follow(Trial& trial, const std::vector<RuleChoice>& rules, const FollowOptions& options);

}  // namespace tensortap
