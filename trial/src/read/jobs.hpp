#pragma once

#include <map>

#include "read/attempt.hpp"

namespace tensortap {

/// The jobs that have written to a trial, as their ranks' attempts describe them. A restart may
/// have fewer ranks than the job before it, so one worker's folder does not show all that was
/// rolled back.
class Jobs {
 public:
  /// Takes in a ranked worker's attempt.
  void add(const Catalog& attempt);

  /// How many ranks should write in the latest job, counted from worker_0.
  int64_t writers() const;
  /// What was rolled back by the jobs that started after `attempt` had ended, and that have a
  /// number below `before`. Unset if there is no such job. A `live` attempt has not ended.
  std::optional<Rewind> started_after(const Attempt& attempt, int64_t rank, bool live,
                                      int64_t before) const;

 private:
  struct Entry {
    /// As the rank that started last describes it.
    Job job;
    double first_start;
    Rewind rewind;
    bool sharded_model;
  };
  std::map<int64_t, Entry> by_number_;
};

}  // namespace tensortap
