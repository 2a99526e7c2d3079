#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <string>

/// A progress bar on standard error, if that is a terminal. It is wiped when destroyed.
class Progress {
 public:
  Progress(std::string label, size_t total) : label_(std::move(label)), total_(total) {}
  ~Progress() {
    if (visible_) std::fputs("\r\x1b[K", stderr);
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance() {
    const size_t before = width * done_ / total_;
    const size_t filled = width * ++done_ / total_;
    if (!visible_ || filled == before) return;
    fmt::print(stderr, "\r{} [{:<{}}] {}/{}", label_, std::string(filled, '='), width, done_,
               total_);
  }

 private:
  static constexpr size_t width = 30;
  std::string label_;
  size_t total_;
  size_t done_ = 0;
  bool visible_ = isatty(STDERR_FILENO) != 0;
};
