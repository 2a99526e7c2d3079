#pragma once

#include <tensortap/rule.hpp>

namespace tensortap {

/// The tensors that a rule judges: its own choice, unless the user has made one.
class Selection {
 public:
  using Test = std::function<bool(const TensorInfo&)>;

  /// `own` with the two parameters that a selection reads.
  static std::vector<RuleSpec::Parameter> with_parameters(std::vector<RuleSpec::Parameter> own);

  Selection(const RuleParameters& parameters, Test by_default);
  Selection(const RuleParameters& parameters, Roles by_default);
  /// For a rule with several selections, each with a pattern of its own, which may be empty.
  Selection(const std::string& pattern, Test by_default);

  /// The step's selected records, in order.
  auto of(const StepView& view) {
    if (view.layout.serial != layout_) find_rows(view);
    return view.at(rows_);
  }
  /// Whether the user chose, in which case the rule should not second-guess the choice.
  bool is_users() const { return pattern_ || !collections_.empty(); }
  /// What to capture so that the rule can be evaluated, given what it needs by default.
  std::string needs(const std::string& by_default) const;

 private:
  void find_rows(const StepView& view);
  bool selects(const TensorInfo& info) const;

  std::optional<Pattern> pattern_;
  std::vector<std::string> collections_;
  Test by_default_;
  /// By tensor.
  std::vector<bool> answers_;
  uint64_t layout_ = 0;
  std::vector<uint32_t> rows_;
};

/// Whether this is the gradient of a weight. That of a bias may be zero or rounding noise by
/// design, as before a normalization.
inline bool is_weight_gradient(const TensorInfo& info) {
  return info.role == Role::gradient && parameter_role(info.source) == Role::weight;
}

/// A model's further inputs are often masks and the like.
inline bool is_first_input(const TensorInfo& info) {
  return info.role == Role::input && (info.name.ends_with("_0") || info.name == "inputs");
}

/// Whether the record describes any elements, and more than their number.
inline bool has_statistics(const Record& record) {
  return record.stats.count > 0 && !record.is(Record::counts_only);
}

/// A rule's state for one tensor, made when it is first asked for.
template <typename State>
State& state_of(std::vector<State>& by_tensor, const Record& record) {
  if (by_tensor.size() <= record.tensor) by_tensor.resize(record.tensor + 1);
  return by_tensor[record.tensor];
}

}  // namespace tensortap
