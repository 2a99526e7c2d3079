#pragma once

#include <map>
#include <memory>
#include <optional>

#include <tensortap/derived.hpp>

namespace tensortap {

class TrialData;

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
  /// Whether the statistics were withheld; see `Record::counts_only`.
  bool counts_only = false;
  /// Its `imported_statistics` measurement. If that is not empty, `stats` is.
  std::vector<double> imported{};
  /// Only `Tensor::samples` fills this in, at the steps at which an update was measured.
  std::optional<double> update_ratio{};

  /// Unset if it was not saved.
  std::optional<double> value(Quantity quantity) const;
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
  /// Any statistic is there, whatever the configuration listed, except for a product. Throws
  /// TensorUnavailableForStep for one that was withheld.
  double reduction_value(int64_t step, Quantity quantity, Mode mode = Mode::global,
                         const std::string& worker = {}) const;
  /// The statistics that the configuration listed.
  std::map<Statistic, double> reduction_values(int64_t step, Mode mode = Mode::global,
                                               const std::string& worker = {}) const;
  /// When each of a scalar's values at `step` was saved, in seconds since the Unix epoch.
  std::vector<double> timestamps(int64_t step, Mode mode = Mode::global,
                                 const std::string& worker = {}) const;

  /// Every step of one worker that has it, complete or not.
  std::vector<Sample> samples(Mode mode = Mode::global, const std::string& worker = {}) const;
  /// One quantity of `samples`. It leaves out the steps at which statistics were withheld, and for
  /// an update ratio those at which none was measured.
  Series series(Quantity quantity, Mode mode = Mode::global, const std::string& worker = {}) const;

 private:
  friend class Trial;
  Tensor(std::shared_ptr<TrialData> data, uint32_t number)
      : data_(std::move(data)), number_(number) {}

  std::shared_ptr<TrialData> data_;
  uint32_t number_;
};

}  // namespace tensortap
