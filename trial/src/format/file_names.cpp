#include "format/file_names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace tensortap::layout {

Path Numbered::at(const Path& folder, size_t number) const {
  return folder / fmt::format("{}{:06}{}", prefix, number, suffix);
}

std::vector<size_t> Numbered::list(const Path& folder) const {
  std::vector<size_t> numbers;
  std::error_code not_a_folder;
  for (const auto& entry : std::filesystem::directory_iterator(folder, not_a_folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    uint32_t number = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (at({}, number) == name) numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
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

}  // namespace tensortap::layout
