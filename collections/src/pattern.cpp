#include <tensortap/pattern.hpp>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <array>

#include <tensortap/error.hpp>

namespace tensortap {
namespace {

/// PCRE2 counts steps anew at each place in the name, so this is shared out among those.
constexpr size_t most_match_steps = 100'000'000;
constexpr size_t most_steps_at_one_place = 10'000'000;
constexpr uint32_t most_match_kibibytes = 64 << 10;

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

}  // namespace

Pattern::Pattern(std::string text) : text_(std::move(text)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(units(text_), text_.size(), PCRE2_MATCH_INVALID_UTF | PCRE2_UCP,
                                   &error, &offset, nullptr);
  if (code == nullptr) {
    throw ConfigError(fmt::format("the pattern '{}' is broken at character {}: {}", text_, offset,
                                  describe(error)));
  }
  code_.reset(code, pcre2_code_free);
}

std::string Pattern::literal(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

bool Pattern::matches(std::string_view name) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(),
                        std::min(most_steps_at_one_place, most_match_steps / (name.size() + 1)));
  pcre2_set_heap_limit(limits.get(), most_match_kibibytes);
  const int result = pcre2_match(static_cast<const pcre2_code*>(code_.get()), units(name),
                                 name.size(), 0, 0, data.get(), limits.get());
  if (result < PCRE2_ERROR_NOMATCH) {
    throw ConfigError(fmt::format("the pattern '{}' gave up on '{}': {}; simplify it", text_, name,
                                  describe(result)));
  }
  return result >= 0;
}

}  // namespace tensortap
