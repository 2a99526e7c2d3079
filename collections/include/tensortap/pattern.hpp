#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace tensortap {

/// A regular expression in Perl's and Python's syntax: unanchored and case-sensitive.
/// Copies are cheap, and any number of threads may match at once.
class Pattern {
 public:
  /// Throws ConfigError, with the place of the fault, if `text` does not compile.
  explicit Pattern(std::string text);

  /// The pattern text that matches `text` and nothing else.
  static std::string literal(std::string_view text);

  /// Whether the pattern is found in `name`. Throws ConfigError if it backtracks without end.
  bool matches(std::string_view name) const;
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::shared_ptr<void> code_;
};

}  // namespace tensortap
