#include "steps/stop_watcher.hpp"

#include <tensortap/error.hpp>

namespace tensortap {

StopWatcher::StopWatcher(const std::filesystem::path& directory)
    : directory_(std::filesystem::current_path() / directory),
      stale_(StopRequest::read(directory_)) {}

bool StopWatcher::should_stop(const StepCounters& counters, bool alone) {
  const auto now = std::chrono::steady_clock::now();
  if (!request_ && now >= next_look_) {
    next_look_ = now + std::chrono::milliseconds(100);
    request_ = StopRequest::read(directory_);
    if (request_ == stale_) request_.reset();
  }
  if (!stopping_ && request_ && (alone || counters.trained() >= request_->step)) {
    stopping_ = true;
    warn("the analyzer asks this run to stop: " + request_->reason);
  }
  return stopping_;
}

}  // namespace tensortap
