#pragma once

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tensortap {

/// The base of everything that tensortap throws. The message names the thing and the cause.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A setting, name or pattern that cannot be used.
struct ConfigError : Error {
  using Error::Error;
};

/// Says that `name` is no known `kind`, suggests the nearest of `known`, and lists them if few.
std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& known);

/// The enumerator whose place in `names` holds `name`. Throws ConfigError if there is none.
template <typename Enum>
Enum parse_enum(std::string_view kind, std::string_view name,
                std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw ConfigError(unknown_name(kind, name, {names.begin(), names.end()}));
  }
  return static_cast<Enum>(found - names.begin());
}

/// `text` with its control characters spelt out, so that a terminal shows them and obeys none.
std::string printable(std::string_view text);

/// Prints one line on standard error.
void warn(std::string_view text);

}  // namespace tensortap
