#include "pipeline/flight_recorder.hpp"

#include <fmt/format.h>

#include <ranges>

#include "record/loss_scale.hpp"

namespace tensortap {

FlightRecorder::FlightRecorder(const HookConfig& config)
    : folder_(absolute(config.out_dir) / "flight_recorder"),
      worker_(config.worker),
      most_steps_(config.flight_recorder_steps),
      most_bytes_(config.max_buffer_bytes) {}

/// There is one automatic dump, so the infinities of healthy runs must not cause it: masks, running
/// minima and maxima, and overflows that a loss scaler skips.
bool FlightRecorder::shows_fault(const Step& step, const Record& record) const {
  if (record.stats.all_finite()) return false;
  const Role role = infos_.at(record.tensor).role;
  if (gradient_roles.has(role)) return step.complete != 0 && step.update != Update::skipped;
  if (record.stats.nan_count > 0) return true;
  if (Roles{Role::buffer, Role::scalar, Role::metric, Role::custom}.has(role)) return false;
  return record.stats.positive_inf_count > 0 || !forward_roles.has(role);
}

void FlightRecorder::add(const StepBatch& batch, const std::vector<HeldTensor>& tensors) {
  if (steps_.empty() || steps_.back().step.global_step() != batch.step.global_step())
    steps_.push_back({batch.step, {}});
  steps_.back().step = batch.step;
  for (const HeldTensor& tensor : tensors) {
    steps_.back().tensors.push_back(tensor);
    bytes_ += tensor.copy->bytes();
  }
  forget_old_steps();
  try {
    if (!triggered_) {
      dump_at_first_fault(batch);
    } else if (early_dump_ && batch.step.global_step() == early_dump_->step) {
      if (batch.step.complete != 0) replace_dump(early_dump_->directory);
    }
  } catch (const std::exception& error) {
    warn(fmt::format("the flight recorder could not write: {}", error.what()));
  }
}

void FlightRecorder::dump_at_first_fault(const StepBatch& batch) {
  const auto fault = std::ranges::find_if(
      batch.records, [&](const Record& record) { return shows_fault(batch.step, record); });
  if (fault == batch.records.end()) return;
  triggered_ = true;
  const std::filesystem::path directory = dump(batch.step, {});
  if (batch.step.complete == 0) early_dump_ = {batch.step.global_step(), directory};
  warn(fmt::format("{} is not finite; the flight recorder has written {}",
                   infos_.at(fault->tensor).name, directory.string()));
}

void FlightRecorder::replace_dump(const std::filesystem::path& directory) const {
  const std::filesystem::path newer = dump(steps_.back().step, {});
  remove_all(directory / worker_);
  rename(newer / worker_, directory / worker_);
  std::error_code used_by_another_worker;
  remove(newer, used_by_another_worker);
}

void FlightRecorder::forget_old_steps() {
  while (steps_.size() > most_steps_ || (steps_.size() > 1 && bytes_ > most_bytes_)) {
    if (steps_.size() <= most_steps_ && !std::exchange(cramped_, true)) {
      warn(fmt::format("the flight recorder holds fewer than {} steps; raise max_buffer_bytes",
                       most_steps_));
    }
    for (const HeldTensor& tensor : steps_.front().tensors) bytes_ -= tensor.copy->bytes();
    steps_.pop_front();
  }
}

std::filesystem::path FlightRecorder::dump(const Step& step,
                                           const std::vector<HeldTensor>& open) const {
  if (steps_.empty() && open.empty()) throw Error("the flight recorder holds no step yet");
  const Step& last = open.empty() ? steps_.back().step : step;
  const std::string name = fmt::format("step_{}", last.global_step());
  std::filesystem::path directory = folder_ / name;
  for (int again = 2; exists(directory / worker_); ++again)
    directory = folder_ / fmt::format("{}_{}", name, again);

  Writer writer(directory, {worker_});
  for (const auto& [number, info] : infos_) writer.define(number, info);
  for (const HeldStep& held : steps_) write(writer, held);
  if (!open.empty()) write(writer, {step, open});
  const std::string failure = writer.close(last.counters.after(last.mode));
  if (!failure.empty()) throw Error(failure);
  return directory;
}

void FlightRecorder::write(Writer& writer, const HeldStep& held) const {
  StepBatch batch{held.step};
  std::set<std::pair<uint32_t, uint32_t>> written;
  // From the end, since a later gradient replaces an earlier one.
  for (const HeldTensor& tensor : held.tensors | std::views::reverse) {
    Record record = tensor.record;
    if (!written.emplace(record.tensor, record.part).second) continue;
    TensorView view = tensor.copy->view();
    const Array divided =
        divides(tensor.scale.get()) ? unscaled(view, tensor.scale.get()) : Array();
    if (!divided.bytes.empty()) view = divided.view();
    record.stats = compute_stats(view);
    record.dtype = view.dtype;
    record.whole = 1;
    record.requested = 0;
    record.shape = static_cast<uint32_t>(batch.shapes.size());
    batch.shapes.insert(batch.shapes.end(), tensor.sizes.begin(), tensor.sizes.end());
    if (record.is_inline()) {
      copy_elements(view, 0, record.stats.count, &record.element);
    } else {
      writer.write_value({held.step.global_step(), record.tensor, record.part, view.dtype,
                          ChunkGrid(view.shape, size_of(view.dtype))},
                         view);
    }
    batch.records.push_back(record);
  }
  std::ranges::reverse(batch.records);
  writer.append(batch);
}

}  // namespace tensortap
