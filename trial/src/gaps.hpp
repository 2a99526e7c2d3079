#pragma once

#include <optional>

#include <tensortap/error.hpp>
#include <tensortap/record.hpp>

namespace tensortap {

/// Keeps account of failed writes, and of the steps that they cost, until a journal can say so.
class Gaps {
 public:
  /// Runs `write` and returns whether it worked. The first failure prints a warning.
  bool attempt(const auto& write) {
    try {
      write();
      return true;
    } catch (const std::exception& error) {
      cause_ = error.what();
      if (first_cause_.empty()) {
        first_cause_ = cause_;
        warn(cause_ + "; training goes on, and the trial will have a gap");
      }
      return false;
    }
  }

  /// Counts `step` as having lost something to the latest failure.
  void add(const Step& step) {
    if (!pending_ || step.global_step() < pending_->counters[Mode::global]) {
      const int64_t last = pending_ ? pending_->last_step : 0;
      pending_ = {Note::Kind::gap, cause_, step.mode, step.counters, last};
    }
    pending_->last_step = std::max(pending_->last_step, step.global_step());
  }

  /// The gap that no journal holds yet.
  const std::optional<Note>& pending() const { return pending_; }
  void recorded() { pending_.reset(); }
  const std::string& first_cause() const { return first_cause_; }

 private:
  std::optional<Note> pending_;
  std::string cause_;
  std::string first_cause_;
};

}  // namespace tensortap
