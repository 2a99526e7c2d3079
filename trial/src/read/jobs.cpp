#include "read/jobs.hpp"

namespace tensortap {

void Jobs::add(const Catalog& attempt) {
  if (!attempt.in_job()) return;
  const Job& job = attempt.job;
  Entry& entry =
      by_number_.try_emplace(job.number, Entry{job, job.started, {}, false}).first->second;
  if (job.started >= entry.job.started) entry.job = job;
  entry.first_start = std::min(entry.first_start, job.started);
  entry.rewind.add(attempt.rewind);
  entry.sharded_model |= attempt.sharded_model;
}

int64_t Jobs::writers() const {
  if (by_number_.empty()) return 0;
  const Entry& latest = by_number_.rbegin()->second;
  return latest.sharded_model ? latest.job.world_size : latest.job.writers;
}

std::optional<Rewind> Jobs::started_after(const Attempt& attempt, int64_t rank, bool live,
                                          int64_t before) const {
  if (!attempt.catalog.in_job()) return std::nullopt;
  std::optional<Rewind> rewind;
  for (auto later = by_number_.upper_bound(attempt.catalog.job.number);
       later != by_number_.end() && later->first < before; ++later) {
    const Entry& entry = later->second;
    // A rank that never began in one job can mistake the next job for that one. The time shows it.
    const bool took_part =
        rank < entry.job.world_size &&
        (live || last_active(attempt.catalog, attempt.last_step()) >= entry.first_start);
    if (!took_part) (rewind ? *rewind : rewind.emplace()).add(entry.rewind);
  }
  return rewind;
}

}  // namespace tensortap
