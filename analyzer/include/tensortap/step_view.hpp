// What a rule is given at each step.
#pragma once

#include <ranges>
#include <utility>

#include <tensortap/finding.hpp>
#include <tensortap/trial.hpp>

namespace tensortap {

/// What several rules need to know about the run, as of one step.
struct RunFacts {
  /// The step is one of training: by its mode or, in Mode::global, by what happened in it.
  bool trains = false;
  /// No tensor of the step has a NaN or an infinity.
  bool all_finite = true;
  /// The training loss is under a hundredth of its first value, so little is left to learn.
  bool converged = false;
  /// The learning rate is zero, still warming up, or under a hundredth of its peak.
  bool learning_rate_low = false;
  /// The loss is scaled at this step, so gradients may overflow by design.
  bool loss_scaled = false;
  /// The largest magnitude in any parameter's gradient; unset if the step has none.
  std::optional<double> largest_gradient;
  /// The norm of the finite elements of all parameters' gradients together, and of all weights.
  double gradient_norm = 0;
  double weight_norm = 0;
  /// How many optimizers have shown a learning rate so far.
  size_t optimizers = 0;
  /// Every step from this global step on was saved.
  int64_t unbroken_since = 0;
};

/// Where things are among a step's records. Most steps have the same tensors as the one before.
struct StepLayout {
  /// Changes whenever the rest does.
  uint64_t serial = 0;
  std::array<std::vector<uint32_t>, static_cast<size_t>(Role::custom) + 1> rows_by_role;
  /// By row: the row of its gradient, and of the tensor that it is the gradient of, or -1.
  std::vector<int32_t> gradient_rows;
  std::vector<int32_t> source_rows;
};

/// One step of one worker, as a rule sees it.
struct StepView {
  const Step& step;
  /// In order of execution, with parts merged.
  std::span<const Record> records;
  const std::vector<TensorInfo>& tensors;
  const RunFacts& facts;
  const StepLayout& layout;
  const StepReader& reader;
  const std::string& worker;

  const TensorInfo& info(const Record& record) const { return tensors[record.tensor]; }
  /// The records in these rows.
  auto at(std::span<const uint32_t> rows) const {
    return rows | std::views::transform(
                      [all = records.data()](uint32_t row) -> const Record& { return all[row]; });
  }
  /// The records in this role, in order.
  auto of(Role role) const { return at(layout.rows_by_role[static_cast<size_t>(role)]); }
  /// Each is null if the step lacks it.
  const Record* gradient_of(const Record& record) const {
    return linked(layout.gradient_rows, record);
  }
  const Record* source_of(const Record& gradient) const {
    return linked(layout.source_rows, gradient);
  }
  const Record* before(const Record& record) const {
    return &record == records.data() ? nullptr : &record - 1;
  }
  /// A finding that begins at `record`.
  Finding finding(const Record& record, std::string message = {}) const {
    return {info(record).name, step, record.order, std::move(message)};
  }

 private:
  const Record* linked(const std::vector<int32_t>& rows, const Record& record) const {
    const int32_t row = rows[&record - records.data()];
    return row < 0 ? nullptr : &records[row];
  }
};

/// The mean square of the finite elements, or 0 if there are none.
inline double mean_square(const Stats& stats) {
  const double mean = stats.sum / static_cast<double>(std::max<int64_t>(stats.finite_count(), 1));
  return mean * mean + stats.deviation * stats.deviation;
}

/// The largest magnitude of a finite element, or 0 if there are none.
inline double magnitude(const Stats& stats) { return std::max({0.0, stats.max, -stats.min}); }

}  // namespace tensortap
