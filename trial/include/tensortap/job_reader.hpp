#pragma once

#include <tensortap/step_reader.hpp>

namespace tensortap {

/// Goes through the steps of all of a trial's workers, with shards merged.
///
/// It gives one worker's step at a time. A stats file is decoded whole, into as much as 40 MB, so
/// holding a file of every worker would not scale. Instead the reader goes in rounds of a few
/// files. In a round each worker gives its steps in turn, in the order of `Trial::workers`. Merged
/// shards and the first rank's checksums are kept until the round ends.
///
/// Ranks are lined up by mode and by number within the mode, since global numbers differ when one
/// rank alone evaluates. A side writer's steps are lined up with no others.
class JobReader {
 public:
  /// Reads every worker or, if one is named, that worker alone with its own shards as they are.
  /// Throws InvalidWorker.
  explicit JobReader(const Trial& trial, const std::string& worker = {});
  /// Reads one worker's steps, and merges the other ranks' shards into them.
  static JobReader merged_into(const Trial& trial, const std::string& worker);
  ~JobReader();
  JobReader(JobReader&&) noexcept;
  JobReader& operator=(JobReader&&) noexcept;

  /// Moves to some worker's next step, or returns false if none has one yet. Once the trial has
  /// been refreshed there may be more steps and more workers. A step that has shards waits until
  /// every running rank has passed it.
  bool next();
  /// Leaves out the current worker's later steps.
  void drop_worker();
  /// Moves to the worker and step on which `other` stands in another trial, or returns false if
  /// this trial lacks them.
  bool align_with(const JobReader& other);

  /// The current worker and step. A record that is `sharded` has the shape and the statistics of
  /// the whole tensor, on every rank that holds a shard of it.
  const StepReader& current() const;
  /// Numbers the workers from 0 as the reader meets them, for state that is kept for each.
  size_t worker_number() const;
  /// The share of all steps that have been read, from 0 to 1.
  double progress() const;

  // These take one of the current step's records.

  /// Whether it was merged from shards, and so belongs to no single worker.
  bool is_merged(const Record& record) const;
  /// Whether it was merged from shards, and a lower rank's step has the same record.
  bool repeats(const Record& record) const;
  /// Whether some shards were not saved, so that the statistics are those of the others.
  bool lacks_shards(const Record& record) const;
  /// Whether it has the same bits as the copy of the first rank that asked this of the same tensor
  /// and step. It is unset on that first rank, on a side writer, and for shards and withheld
  /// statistics. `Tensor::sample` gives any worker's copy, to find the odd one out.
  std::optional<bool> matches_first_rank(const Record& record) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensortap
