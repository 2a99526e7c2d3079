#include "terminal.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

#include <tensortap/error.hpp>

namespace tensortap::cli {

void print_coloured(std::string_view text, Colour colour) {
  const char* refusal = std::getenv("NO_COLOR");
  if (isatty(STDOUT_FILENO) == 0 || (refusal != nullptr && *refusal != 0)) {
    fmt::print("{}\n", printable(text));
  } else {
    fmt::print("\x1b[1;{}m{}\x1b[0m\n", static_cast<int>(colour), printable(text));
  }
}

ProgressBar::~ProgressBar() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
}

void ProgressBar::show(double done) {
  constexpr int width = 40;
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  if (!terminal) return;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_ < std::chrono::milliseconds(200)) return;
  last_ = now;
  drawn_ = true;
  done = std::clamp(done, 0.0, 1.0);
  fmt::print(stderr, "\r[{:<{}}] {:3.0f}%", std::string(std::lround(done * width), '#'), width,
             100 * done);
}

}  // namespace tensortap::cli
