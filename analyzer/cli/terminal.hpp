// What is shown on a terminal, and nowhere else.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace tensortap::cli {

enum class Colour : uint8_t { red = 31, green = 32, yellow = 33, cyan = 36 };

/// Like `print_line`, in colour if the output is a terminal and NO_COLOR is not set.
void print_coloured(std::string_view text, Colour colour);

/// A bar on standard error, if that is a terminal and the work is slow. Destruction erases it.
class ProgressBar {
 public:
  ProgressBar() = default;
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// `done` goes from 0 to 1.
  void show(double done);

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  bool drawn_ = false;
};

}  // namespace tensortap::cli
