#pragma once

#include <chrono>

#include <tensortap/record.hpp>
#include <tensortap/stop_request.hpp>

namespace tensortap {

/// Looks out for a request to stop. One that was there before the run began is an earlier run's.
class StopWatcher {
 public:
  explicit StopWatcher(const std::filesystem::path& directory);

  /// Reads the disk at most ten times a second. Warns when it first says yes. A worker that is
  /// `alone` need not wait for the step that a request names.
  bool should_stop(const StepCounters& counters, bool alone);

 private:
  std::filesystem::path directory_;
  std::optional<StopRequest> stale_;
  std::optional<StopRequest> request_;
  std::chrono::steady_clock::time_point next_look_;
  bool stopping_ = false;
};

}  // namespace tensortap
