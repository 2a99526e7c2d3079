// Reading text as people type it.
#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace tensortap {

/// `text` without the white space around it.
inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

/// In lower case and without underscores, so that snake_case and CamelCase compare equal.
inline std::string squashed(std::string_view name) {
  std::string letters;
  for (const char c : name) {
    if (c != '_') letters += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return letters;
}

}  // namespace tensortap
