// What the commands share in printing. Text from a trial goes through here, and so stays text.
#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <tensortap/rule.hpp>
#include <tensortap/summary.hpp>

namespace tensortap::cli {

using Json = nlohmann::ordered_json;

void print_line(std::string_view text = {});
/// Prints `text` wrapped to the width of a page, with each line indented.
void print_paragraph(std::string_view text, size_t indent);
/// Prints aligned columns.
void print_table(const std::vector<std::vector<std::string>>& rows, size_t indent = 0);
void print_json(const Json& json);

/// JSON has no NaN or infinity, so they become the strings "nan", "inf" and "-inf".
Json json_number(double value);

/// The form that every command gives a finding.
Json finding_json(const Finding& finding);

}  // namespace tensortap::cli
