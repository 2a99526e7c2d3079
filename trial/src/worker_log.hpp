#pragma once

#include <deque>
#include <unordered_map>

#include <tensortap/hook_config.hpp>
#include <tensortap/trial.hpp>

#include "segment.hpp"

namespace tensortap {

/// The tensors of all workers and attempts, numbered once.
struct TensorTable {
  std::vector<TensorInfo> infos;
  std::map<std::string, uint32_t, std::less<>> numbers;

  /// The tensor's number. One that is known already is amended.
  uint32_t add(const TensorInfo& info);
};

/// One run of a worker, from its start or resumption to its end.
struct Attempt {
  std::filesystem::path folder;
  Catalog catalog;
  std::deque<Segment> segments;
  bool intact = true;
  /// The attempt's tensor numbers in the TensorTable, and the reverse.
  std::vector<uint32_t> shared_numbers;
  std::unordered_map<uint32_t, uint32_t> own_numbers;
};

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
  void refresh();

  std::string name() const { return folder_.filename(); }
  /// False for a side writer.
  bool ranked() const { return is_ranked(name()); }
  TrialState state() const { return state_; }
  const std::deque<Attempt>& attempts() const { return attempts_; }
  /// In order, and none of them empty.
  const std::vector<Stretch>& stretches() const { return stretches_; }
  const std::vector<Note>& notes() const { return notes_; }
  /// The counters after the last step that is known to have run.
  const StepCounters& counters() const { return counters_; }
  /// Throws DamagedTrial if any file could not be read, since an answer might lack its steps.
  void require_intact() const;

  /// The stretch of just that step, if it was saved.
  std::optional<Stretch> find(int64_t step, Mode mode) const;
  /// The records in `stretch` of the tensor with this shared number. Valid until the next call.
  std::span<const Record> records(const Stretch& stretch, uint32_t tensor);

 private:
  void refresh(Attempt& attempt);
  void line_up();

  std::filesystem::path folder_;
  TensorTable* tensors_;
  hdf5::OpenFiles* files_;
  StepRange range_;
  std::deque<Attempt> attempts_;
  std::vector<Stretch> stretches_;
  std::vector<Note> notes_;
  StepCounters counters_;
  TrialState state_ = TrialState::interrupted;
  std::string damage_;
  size_t remembered_ = 0;
};

/// The parts of one tensor at one step as a single record. Its place in the order of execution is
/// that of the first part with a NaN or an infinity, or else of the first part.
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
