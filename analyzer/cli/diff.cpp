#include <tensortap/diff.hpp>

#include <fmt/ranges.h>

#include "commands.hpp"
#include "output.hpp"
#include "terminal.hpp"

namespace tensortap::cli {
namespace {

constexpr size_t most_listed = 5;

void print_as_json(const Diff& diff) {
  Json rule{{"name", "diff"}, {"status", to_string(diff.status())}};
  if (!diff.obstacle.empty()) rule["needs"] = diff.obstacle;
  Json json{{"findings", Json::array()},
            {"rules", Json::array({rule})},
            {"compared", Json::object()},
            {"withheld", diff.withheld},
            {"growth", Json::array()}};
  for (const Difference& difference : diff.differences)
    json["findings"].emplace_back(finding_json(difference))["basis"] = to_string(difference.basis);
  for (const auto& [basis, count] : diff.compared)
    json["compared"][std::string(to_string(basis))] = count;
  for (const Growth& growth : diff.growth) {
    json["growth"].push_back({{"mode", to_string(growth.step.mode)},
                              {"step", growth.step.mode_step()},
                              {"compared", growth.compared},
                              {"differing", growth.differing},
                              {"tensor", growth.tensor},
                              {"relative", json_number(growth.relative)}});
  }
  print_json(json);
}

void print_some(std::string_view title, std::span<const Difference> differences) {
  if (differences.empty()) return;
  print_line();
  print_line(title);
  for (const Difference& each : differences.first(std::min(differences.size(), most_listed)))
    print_line(fmt::format("  {}: {}", describe_place(each.step, each.worker), each.message));
  if (differences.size() > most_listed)
    print_line(fmt::format("  and {} more", differences.size() - most_listed));
}

void print_parting(std::span<const Difference> differences, const std::vector<Growth>& growth) {
  const Difference& first = differences.front();
  print_coloured(fmt::format("The runs part at {}.", describe_place(first.step, first.worker)),
                 Colour::red);
  print_line("  " + first.message);
  print_some("Next to differ:", differences.subspan(1));
  print_line();
  print_line("How the difference grows, as a share of the tensor's largest magnitude:");
  std::vector<std::vector<std::string>> rows{{"step", "tensors that differ", "largest", "in"}};
  for (const Growth& row : growth) {
    rows.push_back({std::to_string(row.step.mode_step()),
                    fmt::format("{} of {}", row.differing, row.compared),
                    fmt::format("{:.2g}", row.relative), row.tensor});
  }
  print_table(rows, 2);
}

void print_as_text(const Diff& diff) {
  if (diff.compared.empty()) return;
  print_line();
  const auto missing = std::ranges::find(diff.differences, Basis::missing, &Difference::basis);
  if (missing != diff.differences.begin()) {
    print_parting({diff.differences.begin(), missing}, diff.growth);
  } else if (diff.status() == RuleStatus::passed) {
    print_coloured("No difference.", Colour::green);
  } else {
    print_coloured("The runs agree as far as they can be compared.", Colour::yellow);
  }
  print_some("In one trial only (--common passes over these):", {missing, diff.differences.end()});
  std::vector<std::string> counts;
  counts.reserve(diff.compared.size());
  for (const auto& [basis, count] : diff.compared)
    counts.push_back(fmt::format("{} by {}", count, to_string(basis)));
  print_line();
  print_line(fmt::format("Pairs of tensors compared: {}.", fmt::join(counts, ", ")));
  if (diff.withheld > 0) {
    print_line(fmt::format(
        "Left out, since their statistics were withheld: {} pairs, of equal shapes and NaN counts.",
        diff.withheld));
  }
}

}  // namespace

int compare(const Options& options) {
  const Trial first(options.directory);
  const Trial second(options.other_directory);
  const Diff result = diff(
      first, second, {Tolerance::of(options.rtol, options.atol), options.common, options.scope()});
  if (options.json()) {
    print_as_json(result);
  } else {
    print_line(summary_of(first));
    print_line(summary_of(second));
    print_as_text(result);
  }
  if (!result.obstacle.empty()) warn(result.obstacle);
  if (result.status() == RuleStatus::not_evaluated) return could_not_do_it;
  return result.differences.empty() ? nothing_wrong : something_wrong;
}

}  // namespace tensortap::cli
