// Interleaved timing, and rows for the table, as timing.py has them.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

using Work = std::function<void()>;
/// Does a piece of work, and returns the seconds that count.
using Turn = std::function<double()>;
using Samples = std::vector<double>;

inline double seconds_of(const Work& work, int calls = 1) {
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

/// A turn that repeats `work` for about a millisecond.
inline Turn repeated(const Work& work) {
  work();
  return [work, calls = std::max(1, static_cast<int>(1e-3 / seconds_of(work)))] {
    return seconds_of(work, calls);
  };
}

inline double effort() {
  const char* given = std::getenv("BENCH_EFFORT");
  return given == nullptr ? 1 : std::stod(given);
}

/// Each round runs all in a random order.
inline std::vector<Samples> in_turns(const std::vector<Turn>& turns, double seconds) {
  std::vector<Samples> samples(turns.size());
  std::vector<size_t> order(turns.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(std::random_device{}());
  for (const Turn& turn : turns) turn();
  for (double spent = 0; spent < effort() * seconds || samples[0].size() < 3;) {
    std::ranges::shuffle(order, random);
    for (const size_t i : order) spent += seconds_of([&] { samples[i].push_back(turns[i]()); });
  }
  return samples;
}

/// A median in seconds, and its standard error.
struct Figure {
  explicit Figure(Samples samples, const Samples& less = {}) {
    for (size_t i = 0; i < less.size(); ++i) samples[i] -= less[i];
    std::ranges::sort(samples);
    const size_t n = samples.size();
    median = samples[n / 2];
    error = 0.93 * (samples[3 * n / 4] - samples[n / 4]) / std::sqrt(static_cast<double>(n));
  }
  std::string over(const Figure& other, std::string_view name) const {
    return median <= 2 * error ? "lost in the noise"
                               : fmt::format("{:.3g}x {}", median / other.median, name);
  }

  double median;
  double error;
};

inline void row(std::string_view what, const Figure& ours, std::string_view remarks = {},
                std::optional<double> cpu = {}) {
  fmt::print("{}\t{}\t{}\t{}\t{}\n", what, ours.median, ours.error, cpu ? fmt::to_string(*cpu) : "",
             remarks);
  std::fflush(stdout);
}
