#include <fmt/format.h>

#include "builtin.hpp"
#include "diff/comparison.hpp"

namespace tensortap {
namespace {

DiffOptions options_of(const RuleParameters& parameters) {
  const auto number = [&](const std::string& name) {
    return parameters.text(name).empty() ? std::nullopt : std::optional(parameters.number(name));
  };
  // A run that is still going has fewer steps than the other, and that is no fault.
  DiffOptions options{Tolerance::of(number("rtol"), number("atol")), /*common=*/true};
  if (!parameters.text("tensor_regex").empty())
    options.scope.regex.emplace_back(parameters.text("tensor_regex"));
  options.scope.collections = parameters.list("collection_names");
  return options;
}

/// It reads both trials itself, since it needs shapes and elements.
class SimilarAcrossRuns : public Rule {
 public:
  explicit SimilarAcrossRuns(const RuleParameters& parameters)
      : other_path_(parameters.text("other_trial")), options_(options_of(parameters)) {}

  void begin(const Trial& trial, const std::string& /*worker*/) override {
    if (!other_path_.empty() && !runs_)
      runs_ = std::make_unique<Runs>(trial, other_path_, options_);
  }

  void observe(const StepView& /*view*/) override {}

  Verdict verdict() const override {
    if (!runs_) return {.needs = "the other_trial to compare with"};
    runs_->comparison.catch_up();
    const Diff diff = runs_->comparison.result();
    if (diff.status() == RuleStatus::passed) return {};
    if (diff.differences.empty())
      return {.needs = fmt::format("trials that can be compared ({})", diff.obstacle)};
    Finding first = static_cast<const Finding&>(diff.differences.front());
    first.message = fmt::format("This run parts from {} here. {}", other_path_, first.message);
    return {{first}};
  }

 private:
  struct Runs {
    Runs(const Trial& ours, const std::string& path, const DiffOptions& options)
        : other(path), comparison(ours, other, options) {}

    Trial other;
    Comparison comparison;
  };

  std::string other_path_;
  DiffOptions options_;
  std::unique_ptr<Runs> runs_;
};

}  // namespace

RuleSpec similar_across_runs() {
  RuleSpec spec{
      "similar_across_runs",
      Severity::warning,
      "A tensor differs from the same one, at the same step, in another trial.",
      "trial-analyze diff shows how the difference grows. If it starts at the first step, "
      "compare the seeds and the order of the data. If it starts tiny, look for an operator "
      "that is not deterministic.",
      {{"other_trial", "", "the directory of the trial to compare with"},
       {"rtol", "", "allow this share of each of the other trial's elements"},
       {"atol", "", "allow this much besides; with neither, compare bits"},
       {"tensor_regex", "", "compare only the tensors whose names match"},
       {"collection_names", "", "compare only the tensors of these collections"}},
      create_rule<SimilarAcrossRuns>};
  spec.across_workers = true;
  return spec;
}

}  // namespace tensortap
