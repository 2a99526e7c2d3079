#include "output.hpp"

#include <cmath>

namespace tensortap::cli {
namespace {

constexpr size_t page_width = 96;

size_t letters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

void print_line(std::string_view text) { fmt::print("{}\n", printable(text)); }

void print_paragraph(std::string_view text, size_t indent) {
  while (!text.empty()) {
    size_t end = text.size();
    if (indent + end > page_width) {
      end = text.rfind(' ', page_width - indent);
      if (end == std::string_view::npos) end = std::min(text.find(' '), text.size());
    }
    print_line(std::string(indent, ' ').append(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

void print_table(const std::vector<std::vector<std::string>>& rows, size_t indent) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], letters_in(printable(row[i])));
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line(indent, ' ');
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      line += cell + std::string(widths[i] + 2 - letters_in(cell), ' ');
    }
    print_line(line.erase(line.find_last_not_of(' ') + 1));
  }
}

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

Json json_number(double value) {
  if (std::isnan(value)) return "nan";
  return std::isinf(value) ? Json(fmt::to_string(value)) : Json(value);
}

Json finding_json(const Finding& finding) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"rule", finding.rule},
          {"severity", to_string(finding.severity)},
          {"tensor", or_null(finding.tensor)},
          {"mode", to_string(finding.step.mode)},
          {"step", finding.step.mode_step()},
          {"worker", or_null(finding.worker)},
          {"message", finding.message}};
}

}  // namespace tensortap::cli
