#include "format/file_names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "store/folder.hpp"

namespace tensortap::file_names {

Path Numbered::at(const Path& folder, size_t number) const {
  return folder / fmt::format("{}{:06}{}", prefix, number, suffix);
}

std::vector<size_t> Numbered::list(const Path& folder) const {
  std::vector<size_t> numbers;
  std::error_code not_a_folder;
  for (const std::string& name : list_folder(folder, not_a_folder)) {
    if (!name.starts_with(prefix)) continue;
    uint32_t number = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (at({}, number) == name) numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::string worker(int64_t rank) { return fmt::format("worker_{}", rank); }

std::optional<int64_t> rank_of(std::string_view name) {
  uint32_t rank = 0;
  std::from_chars(name.data() + (name.find('_') + 1), name.data() + name.size(), rank);
  return worker(rank) == name ? std::optional<int64_t>(rank) : std::nullopt;
}

std::string dataset(int64_t global_step, std::string_view tensor, uint32_t part) {
  std::string path = fmt::format("{}/", global_step);
  for (const char c : tensor) {
    if (c == '/' || c == '%' || c == '#' || c == '\0' || tensor == ".") {
      path += fmt::format("%{:02X}", static_cast<int>(c));
    } else {
      path += c;
    }
  }
  return part == 0 ? path : fmt::format("{}#{}", path, part);
}

}  // namespace tensortap::file_names
