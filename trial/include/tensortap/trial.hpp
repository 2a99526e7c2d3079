#pragma once

#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <optional>

#include <tensortap/collection.hpp>
#include <tensortap/record.hpp>
#include <tensortap/trial_errors.hpp>

namespace tensortap {

class TrialData;

enum class TrialState : uint8_t {
  /// A writer is alive.
  running,
  /// Every writer closed.
  finished,
  /// A writer died without closing.
  interrupted,
};

/// The enumerator's own name.
std::string_view to_string(TrialState state);

/// Global steps from `begin` up to but without `end`.
struct StepRange {
  int64_t begin = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

/// One tensor at one step, with its parts merged.
struct Sample {
  Step step;
  Stats stats;
  DType dtype;
  /// The first part's shape.
  Shape shape;
  size_t parts;
  /// Whether the elements were saved.
  bool whole;
  /// The statistics that the configuration asked for by name.
  StatisticSet requested;
  /// Not empty if the tensor was imported as these statistics alone. `stats` is then empty.
  std::map<Statistic, double> reported{};
};

/// One statistic over time.
struct Series {
  std::vector<int64_t> steps;
  std::vector<double> values;
};

/// A tensor of a trial, over all steps. It keeps the trial's data alive.
///
/// A step is counted within `mode`, and Mode::global means global step numbers. An empty `worker`
/// means the first that has the tensor there or, for a sharded tensor, all its shards together.
class Tensor {
 public:
  const TensorInfo& info() const;

  /// The steps that have it, of those that `Trial::steps` gives.
  std::vector<int64_t> steps(Mode mode = Mode::global, bool show_incomplete_steps = false) const;
  /// The last `n` of `steps` up to and including `step`; all of them if `n` is not given.
  std::vector<int64_t> prev_steps(int64_t step, std::optional<size_t> n,
                                  Mode mode = Mode::global) const;
  /// The workers that have it at `step`.
  std::vector<std::string> workers(int64_t step, Mode mode = Mode::global) const;

  /// The elements. Several parts are stacked on a new first axis, unless `part` picks one.
  Array value(int64_t step, Mode mode = Mode::global, const std::string& worker = {},
              std::optional<size_t> part = {}) const;
  /// The shape that `value` has, which is known even if the elements were not saved.
  Shape shape(int64_t step, Mode mode = Mode::global, const std::string& worker = {},
              std::optional<size_t> part = {}) const;
  Sample sample(int64_t step, Mode mode = Mode::global, const std::string& worker = {}) const;
  /// Any statistic is there, whatever the configuration listed, except for a product.
  double reduction_value(int64_t step, Statistic statistic, Mode mode = Mode::global,
                         const std::string& worker = {}) const;
  /// The statistics that the configuration listed.
  std::map<Statistic, double> reduction_values(int64_t step, Mode mode = Mode::global,
                                               const std::string& worker = {}) const;
  /// When each of a scalar's values at `step` was saved, in seconds since the Unix epoch.
  std::vector<double> timestamps(int64_t step, Mode mode = Mode::global,
                                 const std::string& worker = {}) const;

  /// Every step of one worker that has it, complete or not.
  std::vector<Sample> samples(Mode mode = Mode::global, const std::string& worker = {}) const;
  /// One statistic of `samples`.
  Series series(Statistic statistic, Mode mode = Mode::global,
                const std::string& worker = {}) const;

 private:
  friend class Trial;
  Tensor(std::shared_ptr<TrialData> data, uint32_t number)
      : data_(std::move(data)), number_(number) {}

  std::shared_ptr<TrialData> data_;
  uint32_t number_;
};

/// Narrows `Trial::tensor_names`. A tensor must meet every condition that is set.
struct TensorQuery {
  std::optional<int64_t> step{};
  Mode mode = Mode::global;
  /// At least one must be found in the name.
  std::vector<Pattern> regex{};
  std::optional<std::string> collection{};
};

/// A trial directory, as it stood at the last `refresh`. Reading never writes.
///
/// A call whose answer depends on a damaged file throws DamagedTrial. A trial and its tensors
/// serve one thread at a time.
class Trial {
 public:
  /// Throws Error if `path` holds no trial.
  explicit Trial(const std::filesystem::path& path, StepRange range = {});

  /// Reads what the writers have added.
  void refresh();

  const std::filesystem::path& path() const;
  /// Of one worker, or by default of all together.
  TrialState state(const std::string& worker = {}) const;
  /// worker_0, worker_1, ..., and then any others by name.
  std::vector<std::string> workers() const;
  /// What could not be saved or seen.
  std::vector<Note> notes() const;
  /// The collections that were saved or have members, with `tensor_names` holding the members.
  std::map<std::string, Collection> collections() const;

  /// Every tensor, in the order of first appearance.
  const std::vector<TensorInfo>& tensors() const;
  /// Sorted. Throws InvalidCollectionConfiguration for a collection that does not exist.
  std::vector<std::string> tensor_names(const TensorQuery& query = {}) const;
  bool has_tensor(std::string_view name) const;
  /// Throws TensorUnavailable, with the nearest name.
  Tensor tensor(std::string_view name) const;

  /// The saved steps. Unless asked, it leaves out those that were cut short, and those that a
  /// running worker has yet to pass.
  std::vector<int64_t> steps(Mode mode = Mode::global, bool show_incomplete_steps = false) const;
  /// The modes of the saved steps, but never Mode::global.
  std::vector<Mode> modes() const;
  /// A saved step's mode, numbers and times. Throws StepUnavailable or StepNotYetAvailable.
  Step step(int64_t step, Mode mode = Mode::global) const;

  /// Whether every ranked worker that is still running has passed a saved step. Throws as `step`
  /// does.
  bool passed_by_all(int64_t step, Mode mode = Mode::global) const;

 private:
  friend class StepReader;
  std::shared_ptr<TrialData> data_;
};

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
  /// refreshed there may be more.
  bool next();
  const Step& step() const;
  /// In order of execution, with parts merged. Each record's `tensor` is a place in
  /// `Trial::tensors`. Imported single statistics are left out. Valid until `next`.
  std::span<const Record> records() const;
  /// The shape of one of `records`.
  Shape shape(const Record& record) const;
  /// The share of the worker's steps that have been read, from 0 to 1.
  double progress() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensortap
