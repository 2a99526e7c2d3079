#pragma once

#include "read/record_loader.hpp"
#include "read/trial_data.hpp"

namespace tensortap {

/// The worker's steps after the global step `last`, as far as they are in one file. A running
/// worker's open step is left out, unless its loss is not finite. Throws DamagedTrial.
std::optional<Stretch> steps_after(WorkerLog& worker, int64_t last);

/// The worker's step of the same mode as `step`, and of the same number within that mode.
std::optional<Stretch> same_step(const WorkerLog& worker, const Step& step);

/// Stands on one step of some worker, and has that step's records. A file keeps each tensor's
/// records together, so the cursor loads a whole file and picks each step out of it. Moving forward
/// within a file is quick.
class StepCursor {
 public:
  StepCursor() = default;
  /// Names its worker before it stands on any step.
  explicit StepCursor(WorkerLog& worker) : worker_(&worker) {}

  /// Moves to the first step of `stretch`. Returns whether it had to load records for that.
  bool move_to(WorkerLog& worker, const Stretch& stretch);
  /// Begins to decode, on another thread, the file that will be needed after the current one.
  void prefetch(const Stretch& stretch);
  /// Frees the loaded files.
  void let_go();

  WorkerLog& worker() const { return *worker_; }
  const Segment& segment() const { return *segment_; }
  const Step& step() const { return step_; }
  /// These three are as a StepReader's.
  std::span<Record> records() { return records_; }
  std::span<const Record> imported() const { return imported_; }
  std::span<const double> measurement(const Record& record, MeasurementKind kind);
  /// Has `measurement` give other values, until the cursor moves.
  void replace_measurement(Record& record, MeasurementKind kind, std::vector<double> values);

 private:
  void load(const Segment& segment, size_t row);
  void gather(const Attempt& attempt);

  WorkerLog* worker_ = nullptr;
  const Segment* segment_ = nullptr;
  size_t row_ = 0;
  /// The rows from this one on are not loaded.
  size_t loaded_end_ = 0;
  std::unique_ptr<RecordLoader> current_ = std::make_unique<RecordLoader>();
  std::unique_ptr<RecordLoader> ahead_ = std::make_unique<RecordLoader>();
  std::vector<Record> from_journal_;
  /// Each tensor's loaded records, from the current step on.
  std::vector<std::span<const Record>> runs_;
  Step step_;
  std::vector<Record> records_;
  std::vector<Record> imported_;
  /// The parts of each tensor that has measurements at this step, and those that were asked for.
  std::vector<std::pair<uint32_t, std::span<const Record>>> measured_;
  std::map<std::pair<uint32_t, MeasurementKind>, std::vector<double>> measurements_;
};

}  // namespace tensortap
