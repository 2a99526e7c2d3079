#include <fmt/ranges.h>

#include <tensortap/assertion.hpp>

#include "commands.hpp"
#include "junit.hpp"
#include "output.hpp"
#include "terminal.hpp"

namespace tensortap::cli {
namespace {

/// How each RuleStatus is shown.
struct Look {
  std::string_view word;
  Colour colour;
  TestCase::Result result;
};

Look look_of(const AssertionResult& result) {
  return std::array{Look{"passed", Colour::green, TestCase::Result::passed},
                    Look{"FAILED", Colour::red, TestCase::Result::failed},
                    Look{"NOT EVALUATED", Colour::yellow, TestCase::Result::error}}
      .at(static_cast<size_t>(result.status()));
}

std::vector<Assertion> assertions_of(const Options& options) {
  std::vector<Assertion> assertions;
  std::ranges::transform(options.assertions, std::back_inserter(assertions), Assertion::parse);
  for (const std::string& file : options.assertion_files)
    std::ranges::move(read_assertions(file), std::back_inserter(assertions));
  if (assertions.empty())
    throw Error("no assertion was given; add one, such as 'gradients:l2 < 100', or --file");
  return assertions;
}

void print_as_json(const std::vector<AssertionResult>& results) {
  std::vector<Violation> violations;
  Json json{{"findings", Json::array()}, {"rules", Json::array()}};
  for (const AssertionResult& result : results) {
    std::ranges::copy(result.violations, std::back_inserter(violations));
    json["rules"].push_back({{"name", result.name},
                             {"status", to_string(result.status())},
                             {"checked", result.checked},
                             {"failed", result.failed},
                             {"skipped", result.skipped},
                             {"withheld", result.withheld}});
    if (!result.obstacle.empty()) json["rules"].back()["needs"] = result.obstacle;
  }
  std::ranges::stable_sort(violations, {}, &Violation::place);
  for (const Violation& violation : violations)
    json["findings"].emplace_back(finding_json(violation))["value"] = json_number(violation.value);
  print_json(json);
}

void print_as_junit(const std::string& suite, const std::vector<AssertionResult>& results) {
  std::vector<TestCase> cases;
  cases.reserve(results.size());
  for (const AssertionResult& result : results) {
    cases.push_back({result.name, look_of(result).result,
                     fmt::format("{}", fmt::join(result.details(), "\n"))});
  }
  print_junit(suite, cases);
}

void print_as_text(const std::vector<AssertionResult>& results) {
  for (const AssertionResult& result : results) {
    const Look look = look_of(result);
    print_coloured(fmt::format("{}: {}", look.word, result.name), look.colour);
    for (const std::string& line : result.details()) print_line("  " + line);
  }
}

}  // namespace

int check_assertions(const Options& options) {
  const std::vector<Assertion> assertions = assertions_of(options);
  const std::vector<AssertionResult> results =
      check(Trial(options.directory), assertions, options.scope());
  if (options.json()) {
    print_as_json(results);
  } else if (options.format == "junit") {
    print_as_junit(options.directory, results);
  } else {
    print_as_text(results);
  }
  if (std::ranges::count(results, RuleStatus::fired, &AssertionResult::status) > 0)
    return something_wrong;
  const auto unjudged =
      std::ranges::find(results, RuleStatus::not_evaluated, &AssertionResult::status);
  if (unjudged == results.end()) return nothing_wrong;
  warn(fmt::format("could not evaluate '{}': {}", unjudged->name, unjudged->obstacle));
  return could_not_do_it;
}

}  // namespace tensortap::cli
