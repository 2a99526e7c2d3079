#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fstream>

#include <tensortap/analysis.hpp>
#include <tensortap/text.hpp>

namespace tensortap {
namespace {

using Settings = std::map<std::string, std::string>;
/// By rule. One that is left out has none.
using FileSettings = std::map<std::string, std::optional<Settings>>;

const RuleSpec& find_rule(std::string_view name) {
  std::vector<std::string> known;
  for (const RuleSpec& spec : builtin_rules()) {
    if (squashed(spec.name) == squashed(name)) return spec;
    known.push_back(spec.name);
  }
  throw ConfigError(unknown_name("rule", name, known));
}

/// Reads `a=1,b=x,y`. A piece with no name carries on the value before it.
Settings parse_settings(std::string_view text) {
  static const Pattern setting(R"(^\s*\w+\s*=)");
  Settings settings;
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

RuleChoice choose(std::string_view text, const FileSettings& file) {
  const size_t colon = std::min(text.find(':'), text.size());
  const RuleSpec& spec = find_rule(trimmed(text.substr(0, colon)));
  Settings settings = parse_settings(text.substr(std::min(colon + 1, text.size())));
  if (file.contains(spec.name)) settings.merge(file.at(spec.name).value_or(Settings()));
  return RuleChoice(spec, settings);
}

/// A parameter's value as it would be typed on the command line.
std::string typed(const nlohmann::json& value) {
  std::string text;
  for (const nlohmann::json& item : value) {  // A single value goes through as a list of one.
    if (value.is_object() || item.is_structured())
      throw ConfigError("a parameter must be a value or a flat list");
    if (!text.empty()) text += ',';
    text += item.is_string() ? std::string(trimmed(item.get<std::string>())) : item.dump();
  }
  return text;
}

std::optional<Settings> read_entry(const RuleSpec& spec, const nlohmann::json& entry) {
  Settings settings;
  if (!entry.is_object()) {
    const bool on = RuleParameters{{{spec.name, typed(entry)}}}.flag(spec.name);
    return on ? std::optional(settings) : std::nullopt;
  }
  for (const auto& item : entry.items()) {
    if (!item.value().is_null()) settings[item.key()] = typed(item.value());
  }
  const RuleChoice checked(spec, settings);
  return settings;
}

FileSettings read_file(const std::filesystem::path& path) {
  try {
    std::ifstream file(path);
    if (!file) throw ConfigError(std::generic_category().message(errno));
    const auto document = nlohmann::json::parse(file);
    if (!document.is_object()) throw ConfigError("expected an object with a key for each rule");
    FileSettings settings;
    for (const auto& item : document.items()) {
      const RuleSpec& spec = find_rule(trimmed(item.key()));
      settings[spec.name] = read_entry(spec, item.value());
    }
    return settings;
  } catch (const std::exception& error) {
    throw ConfigError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace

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

RuleChoice RuleChoice::parse(std::string_view text) { return choose(text, {}); }

std::vector<RuleChoice> choose_rules(const std::vector<std::string>& texts,
                                     const std::filesystem::path& file) {
  const FileSettings settings = file.empty() ? FileSettings() : read_file(expand_user(file));
  std::vector<RuleChoice> choices;
  choices.reserve(builtin_rules().size());
  for (const std::string& text : texts) choices.push_back(choose(text, settings));
  if (!texts.empty()) return choices;
  for (const RuleSpec& spec : builtin_rules()) {
    if (!settings.contains(spec.name) || settings.at(spec.name))
      choices.emplace_back(choose(spec.name, settings)).named = false;
  }
  if (choices.empty()) throw ConfigError(fmt::format("{} leaves out every rule", file.string()));
  return choices;
}

}  // namespace tensortap
