#pragma once

#include <unordered_map>

#include "read/shards.hpp"
#include "read/step_cursor.hpp"

namespace tensortap {

/// What lines up the steps of different ranks: a step's mode, and its number within that mode.
using StepKey = std::pair<Mode, int64_t>;

inline StepKey key_of(const Step& step) { return {step.mode, step.mode_step()}; }

/// The merged statistics of the sharded tensors at some steps. It is filled one rank after another,
/// so that only one stats file is in memory at a time.
class ShardTable {
 public:
  struct Entry {
    /// The lowest rank that holds a shard.
    const WorkerLog* first_holder = nullptr;
    /// How many elements the whole tensor has.
    int64_t size = 0;
    ShardSum sum{};
    /// Which of the tensor's shards are in the sum. Replicas hold the same shard.
    std::vector<bool> counted{};

    bool lacks_shards() const { return sum.elements != size; }
  };

  bool has(const Step& step) const { return rows_.contains(key_of(step)); }
  /// Merges every rank's shards at those of `steps` that the table does not have yet.
  void fill(TrialData& data, std::span<const Step> steps);
  /// Null if no rank has a shard of the tensor there.
  const Entry* find(const Step& step, uint32_t tensor) const;
  void clear() { rows_.clear(); }

 private:
  /// A sharded tensor.
  struct Column {
    size_t number;
    /// Numbers its shards, by the place of their first element in the whole tensor.
    std::unordered_map<int64_t, size_t> shards{};
  };

  void add_shard(const Record& record, std::vector<Entry>& row);

  StepCursor cursor_;
  std::unordered_map<uint32_t, Column> columns_;
  std::map<StepKey, std::vector<Entry>> rows_;
};

}  // namespace tensortap
