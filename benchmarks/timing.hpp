#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

using Work = std::function<void()>;

/// The median seconds per call of each piece of work. They take turns, so that a change in the
/// machine's speed meets all of them, and each turn lasts about `turn` seconds.
inline std::vector<double> time_in_turns(const std::vector<Work>& works, int rounds = 15,
                                         double turn = 0.01) {
  const auto time = [](const Work& work, int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  };
  std::vector<int> calls(works.size(), 1);
  std::vector<std::vector<double>> samples(works.size());
  for (int round = -2; round < rounds; ++round) {  // Two rounds warm up and size the turns.
    for (size_t i = 0; i < works.size(); ++i) {
      const double seconds = time(works[i], calls[i]);
      if (round < 0) calls[i] = std::max(1, static_cast<int>(turn / seconds));
      if (round >= 0) samples[i].push_back(seconds);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}
