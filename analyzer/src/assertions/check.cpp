#include <tensortap/assertion.hpp>

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "scope/scope_reader.hpp"

namespace tensortap {
namespace {

using Aggregate = Assertion::Aggregate;

constexpr size_t most_violations_listed = 5;

/// A value of one tensor, or of the model, and where it was saved.
struct Observation {
  std::string_view worker{};
  Step step{};
  uint32_t order = 0;
  double value = 0;
};

/// One tensor's aggregate on one worker so far, with the step that stands for it.
struct Tally {
  Observation kept{};
  size_t count = 0;

  void add(Aggregate aggregate, Observation next) {
    if (count++ > 0) {
      const bool stands = aggregate == Aggregate::first ||
                          (aggregate != Aggregate::last && std::isnan(kept.value)) ||
                          (aggregate == Aggregate::min && next.value >= kept.value) ||
                          (aggregate == Aggregate::max && next.value <= kept.value);
      if (stands) return;
      if (aggregate == Aggregate::mean) next.value += kept.value;
    }
    kept = next;
  }
};

/// Judges one assertion, step by step.
class Checker {
 public:
  Checker(const Assertion& assertion, const Trial& trial)
      : assertion_(assertion), trial_(trial), tensors_(trial.tensors()), result_{assertion.text} {
    for (const TensorInfo& info : tensors_) subjects_.push_back({assertion.selects(info)});
    model_ = model_quantity(to_string(assertion.statistic));
    // In `gradient_norm:max`, the model's norm stands as a tensor of one element.
    if (!model_ && std::ranges::none_of(subjects_, &Subject::selected))
      model_ = model_quantity(assertion.selector);
    subjects_.emplace_back();
  }

  /// Whether the assertion depends on this tensor.
  bool needs(size_t tensor) const {
    return model_ ? model_roles(*model_).has(tensors_[tensor].role) : subjects_[tensor].selected;
  }

  void observe(const ScopeReader& reader) {
    if (model_) return observe_model(reader, *model_);
    for (const Record* record : reader.records()) {
      if (subjects_[record->tensor].selected) observe_tensor(reader, *record);
    }
  }

  /// `obstacle` is what the scope as a whole lacks, or "".
  AssertionResult finish(const std::string& obstacle) {
    for (auto& [key, tally] : tallies_) {
      if (assertion_.aggregate == Aggregate::mean)
        tally.kept.value /= static_cast<double>(tally.count);
      judge(key.first, tally.kept);
    }
    for (const auto& entry : violations_) result_.violations.push_back(entry.second);
    std::ranges::stable_sort(result_.violations, {}, &Violation::place);
    for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
      if (subjects_[tensor].withheld && !subjects_[tensor].seen)
        obstruct(why_unsaved(assertion_.statistic, tensors_[tensor].name, Record::counts_only));
    }
    if (result_.checked == 0 && (obstacle.empty() || !has_tensors())) obstruct(why_nothing());
    obstruct(obstacle);
    return result_;
  }

 private:
  /// A tensor or, after the last of those, the model.
  struct Subject {
    bool selected = false;
    /// Whether it ever had a value, and whether one was ever withheld.
    bool seen = false;
    bool withheld = false;
  };

  void observe_tensor(const ScopeReader& reader, const Record& record) {
    const TensorInfo& info = tensors_[record.tensor];
    if (reader.step().update == Update::skipped && gradient_roles.has(info.role)) {
      ++result_.skipped;
    } else if (const std::optional<double> value = reader.value(record, assertion_.statistic)) {
      add(record.tensor, {reader.worker_of(record), reader.step(), record.order, *value});
    } else if (assertion_.statistic == Quantity(Derived::update_ratio)) {
      // Updates are measured at some steps only, so most records have no ratio.
    } else if (record.is(Record::counts_only)) {
      subjects_[record.tensor].withheld = true;
      ++result_.withheld;
    } else if (result_.obstacle.empty() && !reader.job().lacks_shards(record)) {
      obstruct(why_unsaved(assertion_.statistic, info.name, record.flags));
    }
  }

  void observe_model(const ScopeReader& reader, Derived quantity) {
    std::optional<double> value = model_value(quantity, reader.job(), tensors_);
    if (!value) return;
    if (reader.step().update == Update::skipped && quantity == Derived::gradient_norm) {
      ++result_.skipped;
      return;
    }
    if (!assertion_.selector.empty())
      value = value_of(assertion_.statistic, {.stats = compute_stats({&*value, DType::float64})});
    if (value) add(tensors_.size(), {reader.job().current().worker(), reader.step(), 0, *value});
  }

  void add(size_t subject, const Observation& observation) {
    subjects_[subject].seen = true;
    if (!assertion_.aggregate) return judge(subject, observation);
    tallies_[{subject, observation.worker}].add(*assertion_.aggregate, observation);
  }

  void judge(size_t subject, const Observation& observation) {
    ++result_.checked;
    if (assertion_.allows(observation.value)) return;
    ++result_.failed;
    const Step& step = observation.step;
    const auto known = violations_.find(subject);
    if (known != violations_.end() && known->second.step.global_step() <= step.global_step())
      return;
    // A NaN may have a sign, which would be printed.
    const double value = std::isnan(observation.value) ? NAN : observation.value;
    Violation& violation = violations_[subject];
    violation.tensor = model_ ? std::string(to_string(*model_)) : tensors_[subject].name;
    violation.step = step;
    violation.order = observation.order;
    violation.message =
        fmt::format("{}{}{} is {} {} {}", assertion_.selector.empty() ? "" : violation.tensor,
                    assertion_.selector.empty() ? "" : ":", to_string(assertion_.statistic), value,
                    assertion_.aggregate == Aggregate::mean ? "on average up to" : "at",
                    describe_place(step, observation.worker));
    violation.rule = assertion_.text;
    violation.severity = Severity::error;
    violation.worker = observation.worker;
    violation.value = value;
  }

  /// Keeps the first obstacle.
  void obstruct(const std::string& why) {
    if (result_.obstacle.empty()) result_.obstacle = why;
  }

  bool has_tensors() const { return model_ || std::ranges::any_of(subjects_, &Subject::selected); }

  std::string why_nothing() const {
    if (result_.skipped > 0) return "the loss scaler skipped every step";
    if (tensors_.empty()) return "the trial has no tensors";
    if (model_) return why_unsaved(*model_);
    if (has_tensors() && assertion_.statistic == Quantity(Derived::update_ratio))
      return why_unsaved(assertion_.statistic, assertion_.selector);
    if (has_tensors())
      return fmt::format("{} was not saved at these steps on these workers", assertion_.selector);
    std::vector<std::string> known = trial_.tensor_names();
    for (const auto& entry : trial_.collections()) known.push_back(entry.first);
    if (assertion_.pattern || builtin_roles(assertion_.selector) ||
        std::ranges::count(known, assertion_.selector) > 0) {
      return fmt::format("{} matches no saved tensor; trial-analyze ls lists them",
                         assertion_.selector);
    }
    return unknown_name("tensor or collection", assertion_.selector, known);
  }

  const Assertion& assertion_;
  const Trial& trial_;
  const std::vector<TensorInfo>& tensors_;
  AssertionResult result_;
  /// Set if the assertion is about the whole model.
  std::optional<Derived> model_;
  std::vector<Subject> subjects_;
  /// By subject and worker. The trial owns the workers' names.
  std::map<std::pair<size_t, std::string_view>, Tally> tallies_;
  std::map<size_t, Violation> violations_;
};

}  // namespace

bool Assertion::selects(const TensorInfo& tensor) const {
  if (selector.empty()) return false;
  return tensor.name == selector || std::ranges::count(tensor.collections, selector) > 0 ||
         builtin_roles(selector).value_or(Roles()).has(tensor.role) ||
         (pattern && pattern->matches(tensor.name));
}

bool Assertion::allows(double value) const {
  const std::array<bool, 6> outcomes{(value < bound),  (value <= bound), (value > bound),
                                     (value >= bound), (value == bound), (value != bound)};
  return !std::isnan(value) && outcomes.at(static_cast<size_t>(comparison));
}

RuleStatus AssertionResult::status() const {
  if (failed > 0) return RuleStatus::fired;
  return obstacle.empty() ? RuleStatus::passed : RuleStatus::not_evaluated;
}

std::vector<std::string> AssertionResult::details() const {
  std::vector<std::string> lines;
  const size_t listed = std::min(violations.size(), most_violations_listed);
  for (const Violation& violation : std::span(violations).first(listed))
    lines.push_back(violation.message);
  if (listed < violations.size())
    lines.push_back(fmt::format("and {} more tensors", violations.size() - listed));
  if (checked > 0) lines.push_back(fmt::format("{} of {} values hold", checked - failed, checked));
  if (skipped > 0)
    lines.push_back(
        fmt::format("{} gradients left out, of steps that the scaler skipped", skipped));
  if (withheld > 0)
    lines.push_back(fmt::format("{} values left out, whose statistics were withheld", withheld));
  if (!obstacle.empty()) lines.push_back(obstacle);
  return lines;
}

std::string AssertionResult::explanation() const {
  std::string text = printable(name);
  for (const std::string& line : details()) text += "\n  " + printable(line);
  return text;
}

std::vector<AssertionResult> check(const Trial& trial, std::span<const Assertion> assertions,
                                   const Scope& scope) {
  std::vector<Checker> checkers;
  std::vector<Quantity> quantities;
  for (const Assertion& assertion : assertions) {
    checkers.emplace_back(assertion, trial);
    quantities.push_back(assertion.statistic);
  }
  std::vector<bool> tensors = scope.tensors(trial);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto needs = [&](const Checker& checker) { return checker.needs(i); };
    if (std::ranges::none_of(checkers, needs)) tensors[i] = false;
  }
  ScopeReader reader(trial, scope, tensors, quantities);
  while (reader.next()) {
    for (Checker& checker : checkers) checker.observe(reader);
  }
  const std::string obstacle = reader.obstacle();
  std::vector<AssertionResult> results;
  results.reserve(checkers.size());
  for (Checker& checker : checkers) results.push_back(checker.finish(obstacle));
  return results;
}

AssertionResult check(const Trial& trial, std::string_view assertion, const Scope& scope) {
  return check(trial, std::array{Assertion::parse(assertion)}, scope)[0];
}

}  // namespace tensortap
