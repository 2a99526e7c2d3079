#pragma once

#include <tensortap/rule.hpp>

namespace tensortap {

/// The tensors that a rule judges: its own choice, unless the user has made one.
class Selection {
 public:
  /// `own` with the two parameters that a selection reads.
  static std::vector<RuleSpec::Parameter> with_parameters(std::vector<RuleSpec::Parameter> own);

  Selection(const RuleParameters& parameters, std::function<bool(const TensorInfo&)> by_default);

  bool has(const StepView& view, const Record& record);
  /// Whether the user chose, in which case the rule should not second-guess the choice.
  bool is_users() const { return pattern_ || !collections_.empty(); }
  /// What to capture so that the rule can be evaluated, given what it needs by default.
  std::string needs(const std::string& by_default) const;

 private:
  bool selects(const TensorInfo& info) const;

  std::optional<Pattern> pattern_;
  std::string collections_;
  std::function<bool(const TensorInfo&)> by_default_;
  /// By tensor.
  std::vector<bool> answers_;
};

/// Whether this is the gradient of a weight. That of a bias may be zero or rounding noise by
/// design, as before a normalization.
inline bool is_weight_gradient(const TensorInfo& info) {
  return info.role == Role::gradient && parameter_role(info.source) == Role::weight;
}

}  // namespace tensortap
