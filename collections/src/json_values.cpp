#include "json_values.hpp"

#include <fmt/format.h>

#include <cctype>
#include <cmath>

#include <tensortap/error.hpp>
#include <tensortap/text.hpp>

namespace tensortap {
namespace {

[[noreturn]] void expected(std::string_view kind, const Json& value) {
  throw ConfigError(
      fmt::format("expected {}, not {}", kind,
                  value.is_structured() ? fmt::format("an {}", value.type_name()) : value.dump()));
}

/// The number or boolean that a string spells, in any letter case.
Json unquoted(const Json& value) {
  if (value.is_structured()) return nullptr;
  if (!value.is_string()) return value;
  std::string text = value;
  check_nesting(text);
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

}  // namespace

void check_nesting(std::string_view text) {
  constexpr int most_levels = 32;
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > most_levels)
      throw ConfigError(fmt::format("brackets may be nested at most {} deep", most_levels));
  }
}

std::string as_text(const Json& value) {
  if (!value.is_string()) expected("text", value);
  return std::string(trimmed(value.get_ref<const std::string&>()));
}

bool as_boolean(const Json& value) {
  const Json plain = unquoted(value);
  if (plain.is_boolean()) return plain;
  if (plain != 0 && plain != 1) expected("true or false", value);
  return plain == 1;
}

int64_t as_integer(const Json& value) {
  const Json plain = unquoted(value);
  const double number = plain.is_number() ? plain.get<double>() : NAN;
  if (number != std::floor(number) || std::abs(number) > 0x1p63) expected("a whole number", value);
  // The largest int64, which Python users know as sys.maxsize, rounds up to 2^63.
  return number == 0x1p63 ? std::numeric_limits<int64_t>::max() : plain.get<int64_t>();
}

size_t as_size(const Json& value) {
  const int64_t number = as_integer(value);
  if (number < 0) expected("a number of bytes", value);
  return number;
}

std::vector<Json> as_list(const Json& value) {
  if (value.is_object() || (value.is_array() && std::ranges::any_of(value, &Json::is_structured))) {
    expected("a flat list", value);
  }
  if (value.is_array()) return value;
  if (!value.is_string()) return std::vector<Json>(1, value);
  const std::string text = value;
  std::vector<Json> pieces;
  size_t start = 0;
  const auto cut = [&](size_t end) {
    const std::string_view piece = trimmed(std::string_view(text).substr(start, end - start));
    if (!piece.empty()) pieces.emplace_back(piece);
    start = end + 1;
  };
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '(' || c == '[' || c == '{') ++depth;
    if (c == ')' || c == ']' || c == '}') depth = std::max(depth - 1, 0);
    if (c == ',' && depth == 0) cut(i);
  }
  cut(text.size());
  return pieces;
}

std::vector<std::string> as_texts(const Json& value) {
  std::vector<std::string> texts;
  std::ranges::transform(as_list(value), std::back_inserter(texts), as_text);
  return texts;
}

}  // namespace tensortap
