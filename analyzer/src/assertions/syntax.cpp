#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <fstream>
#include <sstream>

#include <tensortap/assertion.hpp>
#include <tensortap/text.hpp>

namespace tensortap {
namespace {

constexpr size_t none = std::string_view::npos;
constexpr std::string_view comparison_signs = "<>=!";
constexpr std::array<std::string_view, 6> comparisons{"<", "<=", ">", ">=", "==", "!="};
constexpr std::array<std::string_view, 5> aggregates{"first", "last", "min", "max", "mean"};

double parse_bound(std::string_view text) {
  const bool plus = text.starts_with('+') && !text.starts_with("+-");
  const std::string_view digits = text.substr(plus ? 1 : 0);
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size())
    throw ConfigError(fmt::format("expected a number such as 0.5 or 1e-7, not '{}'", text));
  if (std::isnan(value)) throw ConfigError("nothing compares with NaN; use nan_count == 0");
  return value;
}

/// Reads what stands before the comparison.
void parse_subject(std::string_view text, Assertion& assertion) {
  if (const size_t open = text.find('('); text.ends_with(')') && open != none) {
    assertion.aggregate =
        parse_enum<Assertion::Aggregate>("aggregate", trimmed(text.substr(0, open)), aggregates);
    text = text.substr(open + 1, text.size() - open - 2);
  }
  if (const std::optional<Derived> quantity = model_quantity(trimmed(text))) {
    assertion.statistic = *quantity;
    return;
  }
  const size_t colon = text.rfind(':');
  const std::string_view selector = trimmed(text.substr(0, colon));
  if (colon == none || selector.empty())
    throw ConfigError("expected SELECTOR:STAT before the comparison, as in gradients:l2 < 100");
  assertion.statistic = parse_quantity(trimmed(text.substr(colon + 1)));
  if (!model_roles(assertion.statistic).empty()) {
    if (selector == "model" || selector == "all") return;
    throw ConfigError(fmt::format(
        "{0} is of the whole model; write {0} < 10, or {1}:l2 < 10 for each tensor on its own",
        to_string(assertion.statistic), selector));
  }
  assertion.selector = selector;
  if (selector.size() > 1 && selector.starts_with('/') && selector.ends_with('/'))
    assertion.pattern.emplace(std::string(selector.substr(1, selector.size() - 2)));
}

/// A `#` may be part of a name, so it begins a comment only on its own or after the number.
std::string_view without_comment(std::string_view line) {
  static const Pattern complete(
      R"(^$|(:|^(\w++\s*+\()?\s*+(gradient|weight)_norm)[\s\w)]*+[<>=!]++[\s\w.+-]++$)");
  for (size_t mark = line.find('#'); mark != none; mark = line.find('#', mark + 1)) {
    if (complete.matches(line.substr(0, mark))) return line.substr(0, mark);
  }
  return line;
}

std::string read_text(const std::filesystem::path& file) {
  const std::ifstream stream(expand_user(file), std::ios::binary);
  if (!stream) {
    throw ConfigError(
        fmt::format("cannot read {}: {}", file.string(), std::generic_category().message(errno)));
  }
  std::string text = (std::ostringstream() << stream.rdbuf()).str();
  if (text.find('\0') != none)
    throw ConfigError(fmt::format("{} is not UTF-8 text; save it as UTF-8", file.string()));
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  return text.erase(0, text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

}  // namespace

// Names may hold any character, and the parts after them cannot. So this reads from the right.
Assertion Assertion::parse(std::string_view text) {
  text = trimmed(text);
  Assertion assertion{std::string(text)};
  try {
    const size_t last = text.find_last_of(comparison_signs);
    if (last == none) throw ConfigError("expected a comparison, as in gradients:l2 < 100");
    const size_t first = text.find_last_not_of(comparison_signs, last) + 1;
    assertion.comparison =
        parse_enum<Comparison>("comparison", text.substr(first, last + 1 - first), comparisons);
    assertion.bound = parse_bound(trimmed(text.substr(last + 1)));
    parse_subject(trimmed(text.substr(0, first)), assertion);
  } catch (const ConfigError& error) {
    throw ConfigError(fmt::format("in the assertion '{}': {}", text, error.what()));
  }
  return assertion;
}

std::vector<Assertion> read_assertions(const std::filesystem::path& file) {
  const std::string text = read_text(file);
  std::vector<Assertion> assertions;
  std::string_view rest = text;
  for (size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
    try {
      const std::string_view code = without_comment(trimmed(line));
      if (!code.empty()) assertions.push_back(Assertion::parse(code));
    } catch (const ConfigError& error) {
      throw ConfigError(fmt::format("{}, line {}: {}", file.string(), number, error.what()));
    }
  }
  if (assertions.empty()) throw ConfigError(fmt::format("{} holds no assertion", file.string()));
  return assertions;
}

}  // namespace tensortap
