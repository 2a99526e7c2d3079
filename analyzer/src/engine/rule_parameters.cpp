#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include <tensortap/rule.hpp>
#include <tensortap/text.hpp>

namespace tensortap {
namespace {

double number_in(const std::string& given, const std::string& name) {
  double value = NAN;
  const char* end = std::from_chars(given.data(), given.data() + given.size(), value).ptr;
  if (end != given.data() + given.size() || !std::isfinite(value) || value < 0) {
    throw ConfigError(fmt::format("{} must be a number, 0 or more, not '{}'", name, given));
  }
  return value;
}

}  // namespace

double RuleParameters::number(const std::string& name) const { return number_in(text(name), name); }

double RuleParameters::percentage(const std::string& name) const {
  const double value = number(name);
  if (value > 100) throw ConfigError(fmt::format("{} is a percentage, so 100 at most", name));
  return value / 100;
}

size_t RuleParameters::count(const std::string& name, size_t least) const {
  const double value = number(name);
  if (value != std::floor(value) || value < static_cast<double>(least) || value > 1e15) {
    throw ConfigError(
        fmt::format("{} must be a whole number, {} or more, not '{}'", name, least, text(name)));
  }
  return static_cast<size_t>(value);
}

bool RuleParameters::flag(const std::string& name) const {
  const std::string given = squashed(text(name));
  if (given == "true" || given == "1") return true;
  if (given == "false" || given == "0") return false;
  throw ConfigError(fmt::format("{} must be true or false, not '{}'", name, text(name)));
}

std::vector<std::string> RuleParameters::list(const std::string& name) const {
  std::vector<std::string> pieces;
  for (const auto piece : std::views::split(text(name), ',')) {
    const std::string_view word = trimmed({piece.begin(), piece.end()});
    if (!word.empty()) pieces.emplace_back(word);
  }
  return pieces;
}

std::vector<double> RuleParameters::numbers(const std::string& name) const {
  std::vector<double> parsed;
  for (const std::string& piece : list(name)) parsed.push_back(number_in(piece, name));
  return parsed;
}

}  // namespace tensortap
