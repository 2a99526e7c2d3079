#pragma once

#include <tensortap/hook_config.hpp>
#include <tensortap/trial.hpp>

#include "read/jobs.hpp"

namespace tensortap {

/// The rows of a segment that neither a later attempt nor the reader's range hides.
struct Stretch {
  const Attempt* attempt;
  Segment* segment;
  size_t begin;
  size_t end;

  std::span<const Step> steps() const {
    return std::span(segment->steps()).subspan(begin, end - begin);
  }
  Stretch only(size_t row) const { return {attempt, segment, row, row + 1}; }
};

/// Everything that one worker has written, as one sequence of steps.
class WorkerLog {
 public:
  WorkerLog(std::filesystem::path folder, TensorTable& tensors, hdf5::OpenFiles& files,
            StepRange range = {});

  /// Reads what is new, and invalidates every Stretch. Damage is noted, not thrown.
  /// `line_up` must follow.
  void refresh();
  /// Works out which steps are visible, given the `jobs` of all workers.
  void line_up(const Jobs& jobs);

  const std::filesystem::path& folder() const { return folder_; }
  const std::string& name() const { return name_; }
  /// False for a side writer.
  bool ranked() const { return is_ranked(name()); }
  /// Unset for a side writer.
  std::optional<int64_t> rank() const { return rank_; }
  TrialState state() const { return state_; }
  /// Whether a job has started since its last attempt ended.
  bool left_behind() const { return left_behind_; }
  /// Whether it was left behind by a job in which it was not meant to write.
  bool departed() const { return departed_; }
  /// By number. Of a run of missing ones, only the first is here.
  const std::map<size_t, Attempt>& attempts() const { return attempts_; }
  /// In order, and none of them empty.
  const std::vector<Stretch>& stretches() const { return stretches_; }
  const std::vector<Note>& notes() const { return notes_; }
  /// Reads the facts that nothing hides. Throws DamagedTrial.
  std::vector<Fact> facts() const;
  /// The counters after the last step that is known to have run.
  const StepCounters& counters() const { return counters_; }
  /// Throws DamagedTrial if any file could not be read, since an answer might lack its steps.
  void require_intact() const;

  /// The stretch of just that step, if it was saved.
  std::optional<Stretch> find(int64_t step, Mode mode) const;
  /// The records in `stretch` of the tensor with this shared number. Valid until the next call.
  std::span<const Record> records(const Stretch& stretch, uint32_t tensor);
  /// Frees the measurements that were read last.
  void forget_measurements() { measurement_cache_.reset(); }
  /// Says how many workers share the memory for such records.
  void share_memory_among(size_t workers) { sharers_ = workers; }

 private:
  void find_attempts();
  /// Adds, last first, the attempt's stretches and notes that `rewind` does not hide.
  void line_up(Attempt& attempt, const Rewind& rewind);

  std::filesystem::path folder_;
  std::string name_;
  std::optional<int64_t> rank_;
  TensorTable* tensors_;
  hdf5::OpenFiles* files_;
  StepRange range_;
  MeasurementCache measurement_cache_;
  std::map<size_t, Attempt> attempts_;
  /// For each attempt, what later attempts, later jobs and the range hide of it.
  std::map<size_t, Rewind> rewinds_;
  std::vector<Stretch> stretches_;
  std::vector<Note> notes_;
  StepCounters counters_;
  TrialState state_ = TrialState::interrupted;
  bool left_behind_ = false;
  bool departed_ = false;
  std::string damage_;
  size_t remembered_ = 0;
  size_t sharers_ = 1;
};

/// Stats::merge for counts that a stranger may have chosen.
void merge_stats(Stats& stats, const Stats& next);

/// The parts of one tensor at one step as a single record. Its place in the order of execution is
/// that of the first part with a NaN or an infinity, or else of the first part. Beside full parts,
/// a `counts_only` part adds only its NaNs and infinities.
Record merge_parts(std::span<const Record> parts);

/// Calls `visit` with each run of records that share a tensor and a step.
void for_each_parts(std::span<const Record> records, const auto& visit) {
  for (size_t first = 0, end = 0; first < records.size(); first = end) {
    while (end < records.size() && records[end].step == records[first].step &&
           records[end].tensor == records[first].tensor) {
      ++end;
    }
    visit(records.subspan(first, end - first));
  }
}

}  // namespace tensortap
