#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include <tensortap/analysis.hpp>
#include <tensortap/text.hpp>

#include "rules/builtin.hpp"

namespace tensortap {
namespace {

const RuleSpec& find_rule(std::string_view name) {
  std::vector<std::string> known;
  for (const RuleSpec& spec : builtin_rules()) {
    if (squashed(spec.name) == squashed(name)) return spec;
    known.push_back(spec.name);
  }
  throw ConfigError(unknown_name("rule", name, known));
}

/// Reads `a=1,b=x,y`. A piece with no name carries on the value before it.
std::map<std::string, std::string> parse_settings(std::string_view text) {
  static const Pattern setting(R"(^\s*\w+\s*=)");
  std::map<std::string, std::string> settings;
  std::string* value = nullptr;
  while (!trimmed(text).empty()) {
    const std::string_view piece = text.substr(0, text.find(','));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    if (setting.matches(piece)) {
      const size_t equals = piece.find('=');
      value = &settings[std::string(trimmed(piece.substr(0, equals)))];
      *value = trimmed(piece.substr(equals + 1));
    } else if (value != nullptr) {
      *value += fmt::format(",{}", trimmed(piece));
    } else {
      throw ConfigError(fmt::format("expected param=value, not '{}'", piece));
    }
  }
  return settings;
}

}  // namespace

const std::vector<RuleSpec>& builtin_rules() {
  static const std::vector<RuleSpec> rules{exploding_tensor(),    vanishing_gradient(),
                                           loss_not_decreasing(), all_zero(),
                                           unchanged_tensor(),    similar_across_runs()};
  return rules;
}

double RuleParameters::number(const std::string& name) const {
  const std::string& given = text(name);
  double value = NAN;
  const char* end = std::from_chars(given.data(), given.data() + given.size(), value).ptr;
  if (end != given.data() + given.size() || !std::isfinite(value) || value < 0) {
    throw ConfigError(fmt::format("{} must be a number, 0 or more, not '{}'", name, given));
  }
  return value;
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

RuleChoice::RuleChoice(RuleSpec rule, const std::map<std::string, std::string>& given)
    : spec(std::move(rule)) {
  std::vector<std::string> known;
  for (const RuleSpec::Parameter& parameter : spec.parameters) {
    parameters.values[parameter.name] = parameter.default_value;
    known.push_back(parameter.name);
  }
  try {
    for (const auto& [name, value] : given) {
      if (!parameters.values.contains(name))
        throw ConfigError(unknown_name("parameter", name, known));
      parameters.values[name] = value;
    }
    spec.create(parameters);
  } catch (const ConfigError& error) {
    throw ConfigError(fmt::format("{}: {}", spec.name, error.what()));
  }
}

RuleChoice RuleChoice::parse(std::string_view text) {
  const size_t colon = std::min(text.find(':'), text.size());
  return RuleChoice(find_rule(trimmed(text.substr(0, colon))),
                    parse_settings(text.substr(std::min(colon + 1, text.size()))));
}

}  // namespace tensortap
