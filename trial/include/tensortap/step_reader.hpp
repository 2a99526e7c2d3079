#pragma once

#include <memory>

#include <tensortap/measurement.hpp>
#include <tensortap/record.hpp>

namespace tensortap {

class StepCursor;
class Trial;
class TrialData;

/// Goes through one worker's steps in order. It holds one file's worth in memory, and decodes the
/// next on a thread of its own.
class StepReader {
 public:
  /// An empty `worker` means the first. Throws InvalidWorker.
  explicit StepReader(const Trial& trial, const std::string& worker = {});
  ~StepReader();
  StepReader(StepReader&&) noexcept;
  StepReader& operator=(StepReader&&) noexcept;

  /// Moves to the next step, or returns false if the trial has none yet. Once the trial has been
  /// refreshed there may be more. A running worker's open step is held back until it ends, unless
  /// its loss is not finite.
  bool next();
  /// Moves to the step of this number within `mode`, or returns false if it was not saved.
  bool seek(int64_t number, Mode mode = Mode::global);
  /// All of the worker's steps. This reads no records.
  std::vector<Step> saved_steps() const;

  const std::string& worker() const;
  const Step& step() const;
  /// In order of execution, with parts merged. Each record's `tensor` is a place in
  /// `Trial::tensors`. Imported single statistics are left out. Valid until `next`.
  std::span<const Record> records() const;
  /// The records that `records` leaves out; see `Record::reported`.
  std::span<const Record> imported() const;
  /// The shape of one of `records`.
  Shape shape(const Record& record) const;
  /// A measurement of one of `records`, with parts merged, or an empty list. Valid until `next`.
  std::span<const double> measurement(const Record& record, MeasurementKind kind) const;
  /// The share of the worker's steps that have been read, from 0 to 1.
  double progress() const;

 private:
  friend class JobReader;
  /// Stands on no worker, until a JobReader moves its cursor.
  StepReader();
  std::shared_ptr<TrialData> data_;
  std::unique_ptr<StepCursor> cursor_;
  /// The global number of the last step that was given.
  int64_t last_ = -1;
};

}  // namespace tensortap
