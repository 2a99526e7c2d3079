#pragma once

#include <tensortap/writer.hpp>

#include "write/earlier_attempt.hpp"

namespace tensortap {

/// What a worker with these options says of its job, but for the number and the time.
Job job_of(const WriterOptions& options);

/// Whether `directory` holds a job that a worker with these options cannot be part of. Throws
/// UnsupportedFormat.
bool holds_another_job(const std::filesystem::path& directory, const WriterOptions& options);

/// Where a new attempt carries on: its job's number, and the numbers of its steps.
///
/// The ranks of a restarted job never talk to each other, and may start in any order. They agree
/// because each reads the same thing: what the first few ranks wrote in earlier jobs.
class ResumePoint {
 public:
  /// Seals what the worker's last attempt left, so the caller must hold the worker's lock.
  ResumePoint(const std::filesystem::path& directory, const WriterOptions& options);

  const Job& job() const { return job_; }
  /// The size of the journal in which the worker's last attempt ended, or 0.
  size_t journal_bytes() const { return journal_bytes_; }
  /// The counters after the last step that any of those ranks is known to have run.
  StepCounters end() const;
  /// The counters just before training step number `step`, and what going back there hides.
  std::pair<StepCounters, Rewind> before_training_step(int64_t step) const;

 private:
  Job job_;
  size_t journal_bytes_ = 0;
  /// For each of those ranks that was in the job before this one, its attempt in that job.
  std::vector<EarlierAttempt> sources_;
};

}  // namespace tensortap
