#include "selection.hpp"

namespace tensortap {

std::vector<RuleSpec::Parameter> Selection::with_parameters(std::vector<RuleSpec::Parameter> own) {
  own.push_back({"tensor_regex", "", "judge the tensors whose names match, instead"});
  own.push_back({"collection_names", "", "judge the tensors of these collections, instead"});
  return own;
}

Selection::Selection(const std::string& pattern, Test by_default)
    : by_default_(std::move(by_default)) {
  if (!pattern.empty()) pattern_.emplace(pattern);
}

Selection::Selection(const RuleParameters& parameters, Test by_default)
    : Selection(parameters.text("tensor_regex"), std::move(by_default)) {
  collections_ = parameters.list("collection_names");
}

Selection::Selection(const RuleParameters& parameters, Roles by_default)
    : Selection(parameters, [=](const TensorInfo& info) { return by_default.has(info.role); }) {}

void Selection::find_rows(const StepView& view) {
  while (answers_.size() < view.tensors.size())
    answers_.push_back(selects(view.tensors[answers_.size()]));
  layout_ = view.layout.serial;
  rows_.clear();
  for (uint32_t row = 0; row < view.records.size(); ++row) {
    if (answers_[view.records[row].tensor]) rows_.push_back(row);
  }
}

bool Selection::selects(const TensorInfo& info) const {
  if (!is_users()) return by_default_(info);
  return (pattern_ && pattern_->matches(info.name)) ||
         std::ranges::find_first_of(info.collections, collections_) != info.collections.end();
}

std::string Selection::needs(const std::string& by_default) const {
  return is_users() ? by_default + ", among the chosen tensors" : by_default;
}

}  // namespace tensortap
