#pragma once

#include <functional>
#include <map>
#include <memory>

#include <tensortap/step_view.hpp>

namespace tensortap {

/// What a rule concludes.
struct Verdict {
  std::vector<Finding> findings{};
  /// If the rule lacked its data, what it needs. It has then not passed.
  std::string needs{};
  std::vector<Excuse> excuses{};
  /// A sentence on what the rule could not tell, if that limits the whole diagnosis.
  std::string limit{};
};

/// Judges one worker's steps, which it is given in order.
class Rule {
 public:
  virtual ~Rule() = default;
  /// Comes before the worker's first step. The trial outlives the rule.
  virtual void begin(const Trial& /*trial*/, const std::string& /*worker*/) {}
  virtual void observe(const StepView& view) = 0;
  /// The verdict on the steps so far. More steps may follow.
  virtual Verdict verdict() const = 0;
};

/// A rule's parameters, as text. Each getter throws ConfigError for a value of the wrong kind.
struct RuleParameters {
  std::map<std::string, std::string, std::less<>> values;

  const std::string& text(const std::string& name) const { return values.at(name); }
  /// Finite and not negative.
  double number(const std::string& name) const;
  /// From 0 to 100, given back as a share from 0 to 1.
  double percentage(const std::string& name) const;
  /// A whole number, `least` or more.
  size_t count(const std::string& name, size_t least = 1) const;
  bool flag(const std::string& name) const;
  /// The pieces between commas.
  std::vector<std::string> list(const std::string& name) const;
  std::vector<double> numbers(const std::string& name) const;
};

/// Everything about a rule, in one place.
struct RuleSpec {
  struct Parameter {
    std::string name;
    std::string default_value;
    std::string meaning;
  };

  std::string name;
  /// The most that its findings can have.
  Severity severity;
  /// When it fires.
  std::string criterion;
  std::string advice;
  std::vector<Parameter> parameters;
  std::function<std::unique_ptr<Rule>(const RuleParameters&)> create;
  /// One instance is given the steps of every worker, each worker's in order, and names the worker
  /// in its findings.
  bool across_workers = false;
  /// It judges what it sees while the run goes on, which the trial does not show afterwards.
  bool live = false;
};

/// For `RuleSpec::create`, with a rule that is constructed from its parameters.
template <typename SomeRule>
std::unique_ptr<Rule> create_rule(const RuleParameters& parameters) {
  return std::make_unique<SomeRule>(parameters);
}

}  // namespace tensortap
