// Configuration values as people write them: natively typed or as text, lists with commas.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

namespace tensortap {

using Json = nlohmann::json;

/// Throws ConfigError if JSON `text` has brackets nested deeper than any configuration needs.
void check_nesting(std::string_view text);

// Each throws ConfigError, saying what it expected and what came.
std::string as_text(const Json& value);
bool as_boolean(const Json& value);
int64_t as_integer(const Json& value);
size_t as_size(const Json& value);

/// An array's elements, or the pieces of a string between its commas. Commas inside brackets do
/// not count, so that patterns such as `a{1,2}` stay whole.
std::vector<Json> as_list(const Json& value);

/// The text of each element of `as_list`.
std::vector<std::string> as_texts(const Json& value);

}  // namespace tensortap
