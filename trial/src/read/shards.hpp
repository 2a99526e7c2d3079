// A tensor at one step, as one worker holds it or as the shards of several.
#pragma once

#include "read/trial_data.hpp"

namespace tensortap {

/// One worker's records of a tensor at a step.
struct Piece {
  Stretch stretch;
  std::vector<Record> parts;

  Shape shape() const { return stretch.segment->shape(parts[0]); }
  /// For a shard: the whole tensor's shape, and where in it the shard begins.
  Shape whole_shape() const { return stretch.segment->shape(parts[0], 1); }
  Shape offset() const { return stretch.segment->shape(parts[0], 2); }
};

/// Where a shard lies in its tensor.
struct ShardPlace {
  ShardPlace(const Segment& segment, const Record& shard);

  int64_t elements;
  int64_t whole_elements;
  /// The row-major place of its first element in the whole. It is unset if the shard sticks out.
  std::optional<int64_t> start;
};

/// The statistics of several shards of a tensor together.
struct ShardSum {
  /// Takes a shard, with its parts merged, and its `update_size` measurement.
  void add(const Record& shard, int64_t shard_elements, std::span<const double> shard_update);
  /// Gives one of the shards the statistics of them all.
  void assign_to(Record& shard) const;

  std::optional<Record> merged{};
  int64_t elements = 0;
  /// Of the shards whose update was measured, and how many elements those have.
  std::vector<double> update_size{};
  int64_t measured_elements = 0;
};

/// One tensor at one step, for a query that names the step.
class Pieces {
 public:
  /// Takes the first selected worker that has the tensor or, if that holds a shard and no worker
  /// was named, all that hold one. Throws if there is none, or if a shard is missing.
  Pieces(TrialData& data, uint32_t tensor, int64_t step, Mode mode, const std::string& worker);

  const Piece& first() const { return pieces_.front(); }
  /// Keeps just that part, if one is given.
  void pick(std::optional<size_t> part);
  /// The records together, with their `update_size` measurements if `measured` is set.
  ShardSum sum(bool measured) const;
  Sample sample() const;
  /// With several parts stacked on a new first axis.
  Shape shape() const;
  Array value() const;

 private:
  void keep_one_of_each_shard();
  [[noreturn]] void unavailable(std::string_view why) const;

  TrialData& data_;
  uint32_t tensor_;
  int64_t step_;
  Mode mode_;
  bool sharded_ = false;
  std::vector<Piece> pieces_;
};

/// What one worker's records say.
Sample sample_of(const Segment& segment, std::span<const Record> parts);

}  // namespace tensortap
