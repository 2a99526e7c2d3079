#include <tensortap/assertion.hpp>

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "readings.hpp"

namespace tensortap {
namespace {

using Aggregate = Assertion::Aggregate;

constexpr size_t most_violations_listed = 5;

/// One tensor's aggregate on one worker so far, with the step that stands for it.
struct Tally {
  std::string worker{};
  Step step{};
  uint32_t order = 0;
  double value = 0;
  size_t count = 0;

  void add(Aggregate aggregate, const Reading& reading, double next) {
    if (count++ > 0) {
      const bool stands = aggregate == Aggregate::first ||
                          (aggregate != Aggregate::last && std::isnan(value)) ||
                          (aggregate == Aggregate::min && next >= value) ||
                          (aggregate == Aggregate::max && next <= value);
      if (stands) return;
      if (aggregate == Aggregate::mean) next += value;
    }
    worker = reading.worker;
    step = reading.step;
    order = reading.record.order;
    value = next;
  }
};

/// Judges one assertion's readings.
class Checker {
 public:
  Checker(const Assertion& assertion, const Trial& trial)
      : assertion_(assertion), trial_(trial), tensors_(trial.tensors()), result_{assertion.text} {
    for (const TensorInfo& info : tensors_) selected_.push_back(assertion.selects(info));
  }

  bool selects(size_t tensor) const { return selected_[tensor]; }

  void observe(const Reading& reading) {
    const uint32_t tensor = reading.record.tensor;
    const std::optional<double> value = reading.value(assertion_.statistic);
    if (reading.step.update == Update::skipped && gradient_roles.has(tensors_[tensor].role)) {
      ++result_.skipped;
    } else if (!value) {
      if (!result_.obstacle.empty()) return;
      result_.obstacle = fmt::format("the {} of '{}' was not saved; list it among the reductions",
                                     to_string(assertion_.statistic), tensors_[tensor].name);
    } else if (assertion_.aggregate) {
      Tally& tally = tallies_[tensor];
      if (tally.worker != reading.worker) settle(tensor, std::exchange(tally, {}));
      tally.add(*assertion_.aggregate, reading, *value);
    } else {
      judge(tensor, reading.worker, reading.step, reading.record.order, *value);
    }
  }

  /// `obstacle` is what the trial as a whole lacks, or "".
  AssertionResult finish(const std::string& obstacle) {
    for (const auto& [tensor, tally] : tallies_) settle(tensor, tally);
    for (const auto& entry : violations_) result_.violations.push_back(entry.second);
    std::ranges::stable_sort(result_.violations, {}, &Violation::place);
    if (result_.obstacle.empty() && result_.checked == 0) result_.obstacle = why_nothing();
    if (result_.obstacle.empty()) result_.obstacle = obstacle;
    return result_;
  }

 private:
  void settle(uint32_t tensor, const Tally& tally) {
    if (tally.count == 0) return;
    const size_t terms = assertion_.aggregate == Aggregate::mean ? tally.count : 1;
    judge(tensor, tally.worker, tally.step, tally.order, tally.value / static_cast<double>(terms));
  }

  void judge(uint32_t tensor, const std::string& worker, const Step& step, uint32_t order,
             double value) {
    ++result_.checked;
    if (assertion_.allows(value)) return;
    ++result_.failed;
    const auto known = violations_.find(tensor);
    if (known != violations_.end() && known->second.step.global_step() <= step.global_step())
      return;
    const std::string& name = tensors_[tensor].name;
    if (std::isnan(value)) value = NAN;  // A NaN may have a sign, which would be printed.
    const std::string message =
        fmt::format("{}:{} is {} {} {}", name, to_string(assertion_.statistic), value,
                    assertion_.aggregate == Aggregate::mean ? "on average up to" : "at",
                    describe_place(step, worker));
    violations_[tensor] = {{name, step, order, message, assertion_.text, Severity::error, worker},
                           value};
  }

  std::string why_nothing() const {
    if (result_.skipped > 0) return "the loss scaler skipped every step";
    if (std::ranges::count(selected_, true) > 0)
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
  // These go by tensor.
  std::vector<bool> selected_;
  std::map<uint32_t, Tally> tallies_;
  std::map<uint32_t, Violation> violations_;
};

}  // namespace

bool Assertion::selects(const TensorInfo& tensor) const {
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
  for (const Assertion& assertion : assertions) checkers.emplace_back(assertion, trial);
  std::vector<bool> tensors = scope.tensors(trial);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto selects = [&](const Checker& checker) { return checker.selects(i); };
    if (std::ranges::none_of(checkers, selects)) tensors[i] = false;
  }
  const std::string obstacle = for_each_reading(trial, scope, tensors, [&](const Reading& reading) {
    for (Checker& checker : checkers) {
      if (checker.selects(reading.record.tensor)) checker.observe(reading);
    }
  });
  std::vector<AssertionResult> results;
  results.reserve(checkers.size());
  for (Checker& checker : checkers) results.push_back(checker.finish(obstacle));
  return results;
}

AssertionResult check(const Trial& trial, std::string_view assertion, const Scope& scope) {
  return check(trial, std::array{Assertion::parse(assertion)}, scope)[0];
}

}  // namespace tensortap
