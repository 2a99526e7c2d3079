#include <tensortap/error.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <cstdio>
#include <numeric>

namespace tensortap {
namespace {

constexpr size_t most_names_listed = 32;
constexpr size_t most_letters_compared = 256;

/// Counts insertions, deletions, replacements and swaps of neighbours, whatever the letter case.
size_t edit_distance(std::string_view a, std::string_view b) {
  a = a.substr(0, most_letters_compared);
  b = b.substr(0, most_letters_compared);
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min(
          {cost[i - 1][j - 1] + (same(i, j) ? 0 : 1), cost[i - 1][j] + 1, cost[i][j - 1] + 1});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& known) {
  std::string message = fmt::format("unknown {} '{}'", kind, name);
  if (known.empty()) return message;
  const auto distance = [&](const std::string& other) { return edit_distance(name, other); };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  const bool listed = known.size() <= most_names_listed;
  if (!listed || 2 * distance(nearest) <= std::max(name.size(), nearest.size())) {
    message += fmt::format(" (did you mean '{}'?)", nearest);
  }
  if (listed) message += fmt::format("; choose from {}", fmt::join(known, ", "));
  return message;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte < 0x20 || byte == 0x7f) {
      shown += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // The C1 controls, in UTF-8.
      shown += fmt::format("\\u{:04x}", next);
      ++i;
    } else {
      shown += text[i];
    }
  }
  return shown;
}

void warn(std::string_view text) {
  // Unlike fmt::print, fputs does not throw when standard error is closed or full.
  std::fputs(fmt::format("tensortap: {}\n", printable(text)).c_str(), stderr);
}

}  // namespace tensortap
