// What a rule is given at each step.
#pragma once

#include <ranges>
#include <utility>

#include <tensortap/derived.hpp>
#include <tensortap/finding.hpp>
#include <tensortap/job_reader.hpp>
#include <tensortap/trial.hpp>

namespace tensortap {

/// What the steps so far have shown about one tensor.
struct TensorState {
  /// Of a learning rate: it is zero, still rising, or under a hundredth of its peak.
  bool low = false;
  /// Of a loss: it has been negative or began at zero, so its size says nothing about the model.
  bool is_signed = false;
  /// Of a parameter or its gradient: it is one of a numbered set, such as experts, in which a step
  /// may train some members and not others.
  bool routed = false;
  /// Of a routed parameter: it has long had no gradient, and nor have most of its set.
  bool starved = false;
};

/// What several rules need to know about one worker's run, as of one step.
struct RunState {
  /// The step is one of training: by its mode or, in Mode::global, by what happened in it.
  bool trains = false;
  /// No tensor of the step has a NaN or an infinity.
  bool all_finite = true;
  /// Every training loss is under a hundredth of its first value.
  bool converged = false;
  /// The loss is scaled at this step, so gradients may overflow by design.
  bool loss_scaled = false;
  /// What the step's gradients must be divided by, since their loss scale was only guessed.
  double gradient_scale = 1;
  /// The largest magnitude in any parameter's gradient; unset if the step has none.
  std::optional<double> largest_gradient;
  /// Some step up to this one has shown whether its optimizer updated.
  bool updates_shown = false;
  /// The trial says which optimizer has each parameter, so one that names none has none.
  bool optimizers_named = false;
  /// Optimizers update after separate backward passes, as in a GAN.
  bool optimizers_take_turns = false;
  /// The loss depends on a pass without autograd through a model that changes, as in Q-learning.
  bool moving_target = false;
  /// Every step from this global step on was saved.
  int64_t unbroken_since = 0;
  /// By tensor.
  std::vector<TensorState> tensors;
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
  /// In order of execution, with parts and shards merged.
  std::span<const Record> records;
  const std::vector<TensorInfo>& tensors;
  const RunState& run;
  const StepLayout& layout;
  const StepReader& reader;
  const JobReader& job;
  const Trial& trial;
  const std::string& worker;

  const TensorInfo& info(const Record& record) const { return tensors[record.tensor]; }
  const TensorState& state(const Record& record) const { return run.tensors[record.tensor]; }
  /// The model's `gradient_norm` or `weight_norm` over finite elements, or 0 if the step lacks it.
  double norm(Derived which) const {
    return model_norm(which, reader, tensors).value_or(Norm()).finite;
  }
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
  /// The elements of a record that was saved whole. Of micro-batches, it gives the first.
  Array first_part(const Record& record) const {
    return trial.tensor(info(record).name).value(step.global_step(), Mode::global, worker, 0);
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

/// The largest magnitude of a finite element, or 0 if there are none.
inline double magnitude(const Stats& stats) { return std::max({0.0, stats.max, -stats.min}); }

}  // namespace tensortap
