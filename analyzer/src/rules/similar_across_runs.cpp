#include <fmt/format.h>

#include "builtin.hpp"
#include "diff/comparison.hpp"
#include "diff/step_pairs.hpp"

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
  if (!parameters.text("collection").empty())
    options.scope.collection = parameters.text("collection");
  return options;
}

class SimilarAcrossRuns : public Rule {
 public:
  explicit SimilarAcrossRuns(const RuleParameters& parameters)
      : other_path_(parameters.text("other_trial")), options_(options_of(parameters)) {}

  void begin(const Trial& trial, const std::string& worker) override {
    if (other_path_.empty()) return;
    const Trial& other = other_.emplace(other_path_);
    if (std::ranges::count(other.workers(), worker) == 0) return;
    worker_ = worker;
    pairs_ = std::make_unique<StepPairs>(trial, other, worker, options_.scope);
    comparison_ = std::make_unique<Comparison>(trial, other, options_);
  }

  void observe(const StepView& /*view*/) override {
    if (pairs_ && pairs_->next()) comparison_->add(worker_, pairs_->pair());
  }

  Verdict verdict() const override {
    if (other_path_.empty()) return {.needs = "the other_trial to compare with"};
    if (!comparison_) return {.needs = "a worker that the other trial has too"};
    const Diff diff = comparison_->result();
    if (diff.status() == RuleStatus::passed) return {};
    if (diff.differences.empty())
      return {.needs = fmt::format("trials that can be compared ({})", diff.obstacle)};
    Finding first = diff.differences.front();
    first.message = fmt::format("This run parts from {} here. {}", other_path_, first.message);
    return {{first}};
  }

 private:
  std::string other_path_;
  DiffOptions options_;
  std::optional<Trial> other_;
  std::string worker_;
  std::unique_ptr<StepPairs> pairs_;
  std::unique_ptr<Comparison> comparison_;
};

}  // namespace

RuleSpec similar_across_runs() {
  return {"similar_across_runs",
          Severity::warning,
          "A tensor differs from the same one, at the same step, in another trial.",
          "trial-analyze diff shows how the difference grows. If it starts at the first step, "
          "compare the seeds and the order of the data. If it starts tiny, look for an operator "
          "that is not deterministic.",
          {{"other_trial", "", "the directory of the trial to compare with"},
           {"rtol", "", "allow this share of each of the other trial's elements"},
           {"atol", "", "allow this much besides; with neither, compare bits"},
           {"tensor_regex", "", "compare only the tensors whose names match"},
           {"collection", "", "compare only the tensors of this collection"}},
          create_rule<SimilarAcrossRuns>};
}

}  // namespace tensortap
