#pragma once

#include <map>

#include <tensortap/writer.hpp>

#include "write/attempt_writer.hpp"

namespace tensortap {

/// Turns a caller's batches into rows of the tables, with the trial's own numbers for tensors,
/// steps and shapes.
class TableBuilder {
 public:
  explicit TableBuilder(Tables& tables) : tables_(tables) {}

  /// See Writer::define.
  void define(uint32_t number, const TensorInfo& info);
  const TensorInfo& info(uint32_t number) const { return definitions_.at(number).info; }

  /// Whether `step` is not the last one of the tables.
  bool is_new(const Step& step) const;
  /// Adds or restates the batch's step, with the records that are `kept`, or all if that is empty.
  void add(const StepBatch& batch, const std::vector<bool>& kept, AttemptWriter& attempt);

 private:
  /// A tensor enters the catalog, under a number of the trial's own, with its first record.
  struct Definition {
    TensorInfo info;
    std::optional<uint32_t> stored;
    /// Where its last shape was put.
    uint32_t shape = 0;
  };

  /// Gives a caller's record the trial's numbers.
  void renumber(Record& record, std::span<const int64_t> shapes);
  /// The row of the last step's record with the same tensor and part, or else the next row.
  size_t row_for(const Record& record);
  void add_measurement(const Measurement& measurement, Record& record);

  Tables& tables_;
  std::vector<Definition> definitions_;
  uint32_t stored_tensors_ = 0;
  bool sharded_model_ = false;
  /// The last step's rows before `unindexed_row_`, by tensor and part. Most steps never need them.
  std::map<std::pair<uint32_t, uint32_t>, size_t> last_step_rows_;
  size_t unindexed_row_ = 0;
};

}  // namespace tensortap
