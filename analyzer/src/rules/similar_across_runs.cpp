#include "builtin.hpp"

namespace tensortap {
namespace {

struct SimilarAcrossRuns : Rule {
  explicit SimilarAcrossRuns(const RuleParameters& /*parameters*/) {}
  void observe(const StepView& /*view*/) override {}
  Verdict verdict() const override { return {.needs = "another trial"}; }
};

}  // namespace

RuleSpec similar_across_runs() {
  return {
      "similar_across_runs",         Severity::warning, "This run differs from another.", "", {},
      create_rule<SimilarAcrossRuns>};
}

}  // namespace tensortap
