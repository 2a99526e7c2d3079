#pragma once

#include <functional>
#include <map>
#include <memory>

#include <tensortap/trial.hpp>

namespace tensortap {

enum class Severity : uint8_t { note, warning, error };

/// The enumerator's own name.
std::string_view to_string(Severity severity);

/// Something that went wrong. A rule gives the first four fields, and the engine the rest.
struct Finding {
  /// Empty if it is about no one tensor.
  std::string tensor;
  /// Where it began.
  Step step;
  uint32_t order;
  std::string message;

  std::string rule{};
  Severity severity = Severity::warning;
  std::string worker{};
  std::string advice{};
  /// It follows from the root cause, which is the first finding.
  bool consequence = false;
};

/// What several rules need to know about the run, as of one step.
struct RunFacts {
  /// The training loss is under a hundredth of its first value, so little is left to learn.
  bool converged = false;
  /// The learning rate is zero, still warming up, or under a hundredth of its peak.
  bool learning_rate_low = false;
  /// The loss is scaled at this step, so gradients may overflow by design.
  bool loss_scaled = false;
  /// The largest magnitude in any parameter's gradient; unset if the step has none.
  std::optional<double> largest_gradient;
  /// By tensor: the statistics of its gradient at this step, or null.
  std::vector<const Stats*> gradients;
  /// How many optimizers have shown a learning rate so far.
  size_t optimizers = 0;
};

/// One step of one worker, as a rule sees it.
struct StepView {
  const Step& step;
  /// In order of execution, with parts merged.
  std::span<const Record> records;
  const std::vector<TensorInfo>& tensors;
  const RunFacts& facts;

  const TensorInfo& info(const Record& record) const { return tensors[record.tensor]; }
  /// A finding that begins at `record`.
  Finding finding(const Record& record, std::string message) const {
    return {info(record).name, step, record.order, std::move(message)};
  }
};

/// What a rule concludes.
struct Verdict {
  std::vector<Finding> findings{};
  /// If the rule lacked its data, what it needs. It has then not passed.
  std::string needs{};
};

/// Judges one worker's steps, which it is given in order.
class Rule {
 public:
  virtual ~Rule() = default;
  /// Comes before the worker's first step. The trial outlives the rule.
  virtual void begin(const Trial& /*trial*/, const std::string& /*worker*/) {}
  virtual void observe(const StepView& view) = 0;
  /// The verdict on the steps so far.
  virtual Verdict verdict() const = 0;
};

/// A rule's parameters, as text. Each getter throws ConfigError for a value of the wrong kind.
struct RuleParameters {
  std::map<std::string, std::string, std::less<>> values;

  const std::string& text(const std::string& name) const { return values.at(name); }
  /// Finite and not negative.
  double number(const std::string& name) const;
  /// A whole number, `least` or more.
  size_t count(const std::string& name, size_t least = 1) const;
  bool flag(const std::string& name) const;
};

/// Everything about a rule, in one place.
struct RuleSpec {
  struct Parameter {
    std::string name;
    std::string default_value;
    std::string meaning;
  };

  std::string name;
  Severity severity;
  /// When it fires.
  std::string criterion;
  std::string advice;
  std::vector<Parameter> parameters;
  std::function<std::unique_ptr<Rule>(const RuleParameters&)> create;
  /// It sees effects and not causes, so its findings come after all others.
  bool symptom = false;
};

/// For `RuleSpec::create`, with a rule that is constructed from its parameters.
template <typename SomeRule>
std::unique_ptr<Rule> create_rule(const RuleParameters& parameters) {
  return std::make_unique<SomeRule>(parameters);
}

}  // namespace tensortap
