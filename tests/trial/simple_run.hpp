// A trial whose right values are plain to see.
#pragma once

#include <fstream>
#include <numeric>

#include <tensortap/trial.hpp>
#include <tensortap/writer.hpp>

#include "support.hpp"

namespace tensortap {

namespace fs = std::filesystem;

/// Writes steps of one tensor, "w", whose three elements are all `value`.
struct SimpleRun {
  explicit SimpleRun(const fs::path& dir, const WriterOptions& options = {})
      : writer(dir, options) {
    writer.define(0, {.name = "w", .role = Role::weight, .collections = {"weights"}});
  }

  void step(float value, Mode mode = Mode::train) {
    const Array array = floats({value, value, value});
    writer.write_value({counters[Mode::global], 0, 0, DType::float32, ChunkGrid(array.shape, 4)},
                       array.view());
    writer.append({{.counters = counters, .mode = mode},
                   {{.rank = 1, .whole = 1, .stats = compute_stats(array.view())}},
                   {3}});
    counters = counters.after(mode);
  }

  void steps(int first, int end) {
    for (int value = first; value < end; ++value) step(static_cast<float>(value));
  }

  Writer writer;
  StepCounters counters = writer.first_counters();
};

inline std::vector<double> means(const Trial& trial, Mode mode = Mode::global) {
  return trial.tensor("w").series(Statistic::mean, mode).values;
}

inline std::vector<double> up_to(int end) {
  std::vector<double> values(end);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

inline std::string content_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::map<fs::path, std::string> files_in(const fs::path& dir) {
  std::map<fs::path, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(dir)) {
    if (entry.is_regular_file()) files[entry.path()] = content_of(entry.path());
  }
  return files;
}

class TrialTest : public InTemporaryDirectory {
 protected:
  void write_finished(int steps, const WriterOptions& options = {}) {
    SimpleRun run(dir, options);
    run.steps(0, steps);
    EXPECT_EQ(run.writer.close(run.counters), "");
  }

  fs::path attempt = dir / "worker_0" / "attempt_000000";
};

}  // namespace tensortap
