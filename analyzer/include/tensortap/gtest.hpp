// Assertions as a GoogleTest matcher. Link GTest::gmock and tensortap::analyzer.
#pragma once

#include <gmock/gmock.h>

#include <tensortap/assertion.hpp>

namespace tensortap {

/// What `satisfies` returns.
struct AssertionMatcher {
  using is_gtest_matcher = void;

  Assertion assertion;
  Scope scope;

  // NOLINTBEGIN(readability-identifier-naming): GoogleTest chooses these names.
  bool MatchAndExplain(const Trial& trial, std::ostream* out) const {
    const AssertionResult result = check(trial, std::span(&assertion, 1), scope)[0];
    // Returning false would let Not(satisfies(...)) pass on nothing.
    if (result.status() == RuleStatus::not_evaluated) throw Error(result.explanation());
    if (out != nullptr) *out << result.explanation();
    return result.status() == RuleStatus::passed;
  }
  void DescribeTo(std::ostream* out) const { *out << "satisfies " << printable(assertion.text); }
  void DescribeNegationTo(std::ostream* out) const {
    *out << "breaks " << printable(assertion.text);
  }
};

/// Makes GoogleTest print a trial as its path.
inline void PrintTo(const Trial& trial, std::ostream* out) { *out << trial.path(); }
// NOLINTEND(readability-identifier-naming)

/// For `EXPECT_THAT(Trial("runs/a"), satisfies("gradients:l2 < 100"))`. An assertion that cannot be
/// parsed or evaluated throws Error, which fails the test.
inline AssertionMatcher satisfies(std::string_view assertion, Scope scope = {}) {
  return {Assertion::parse(assertion), std::move(scope)};
}

}  // namespace tensortap
