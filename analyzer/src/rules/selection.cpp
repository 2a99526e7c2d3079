#include "selection.hpp"

namespace tensortap {

std::vector<RuleSpec::Parameter> Selection::with_parameters(std::vector<RuleSpec::Parameter> own) {
  own.push_back({"tensor_regex", "", "judge the tensors whose names match, instead"});
  own.push_back({"collection_names", "", "judge the tensors of these collections, instead"});
  return own;
}

Selection::Selection(const RuleParameters& parameters,
                     std::function<bool(const TensorInfo&)> by_default)
    : collections_(parameters.text("collection_names")), by_default_(std::move(by_default)) {
  if (!parameters.text("tensor_regex").empty()) pattern_.emplace(parameters.text("tensor_regex"));
}

bool Selection::has(const StepView& view, const Record& record) {
  while (answers_.size() <= record.tensor)
    answers_.push_back(selects(view.tensors[answers_.size()]));
  return answers_[record.tensor];
}

bool Selection::selects(const TensorInfo& info) const {
  if (!is_users()) return by_default_(info);
  const auto listed = [list = "," + collections_ + ","](const std::string& name) {
    return list.find("," + name + ",") != std::string::npos;
  };
  return (pattern_ && pattern_->matches(info.name)) ||
         std::ranges::any_of(info.collections, listed);
}

std::string Selection::needs(const std::string& by_default) const {
  return is_users()
             ? by_default + ", among the tensors that tensor_regex and collection_names select"
             : by_default;
}

}  // namespace tensortap
