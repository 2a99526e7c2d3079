#include "recorder.hpp"

#include <utility>

#include "loss_scale.hpp"

namespace tensortap {
namespace {

/// Only the last value in a step counts for these.
constexpr Roles replaced_roles{Role::gradient, Role::learning_rate, Role::loss_scale};
/// Single numbers in these roles read back through `value`, whatever was asked for.
constexpr Roles number_roles{Role::loss, Role::learning_rate, Role::loss_scale};

StatsOptions options_for(const Request& request) {
  return {.product =
              (request.statistics & (set_of(Statistic::prod) | set_of(Statistic::abs_prod))) != 0};
}

}  // namespace

Recorder::Recorder(CapturePlan plan, Pipeline* pipeline)
    : plan_(std::move(plan)), pipeline_(pipeline) {
  if (pipeline_ == nullptr) return;
  pipeline_->send([saved = plan_.saved()](Writer& writer) {
    for (const Collection& collection : saved) writer.describe(collection);
  });
}

TensorId Recorder::declare(TensorInfo info) {
  const auto known = ids_.find(info.name);
  if (known == ids_.end()) {
    check_name(info.name);
    CapturePlan::Membership membership = plan_.enrol(info);
    const auto id = static_cast<TensorId>(slots_.size());
    ids_.emplace(info.name, id);
    slots_.push_back({std::move(info), std::move(membership)});
    return id;
  }
  Slot& slot = slots_[static_cast<size_t>(known->second)];
  for (const std::string& collection : info.collections) {
    if (std::ranges::count(slot.info.collections, collection) > 0) continue;
    slot.info.collections.push_back(collection);
    if (slot.number) define(slot, *slot.number);
  }
  return known->second;
}

void Recorder::define(const Slot& slot, uint32_t number) {
  if (pipeline_ == nullptr) return;
  pipeline_->send([number, info = slot.info](Writer& writer) { writer.define(number, info); });
}

Request Recorder::request(TensorId id) const {
  const Slot& slot = slots_.at(static_cast<size_t>(id));
  return plan_.request(slot.membership, slot.info.role);
}

void Recorder::begin(const Step& step) {
  batch_.step = step;
  order_ = 0;
  plan_.move_to(step.mode, step.mode_step());
}

void Recorder::add(TensorId id, const TensorView& tensor, Request request, double scale,
                   Record extra) {
  Slot& slot = slots_.at(static_cast<size_t>(id));
  request.whole |= number_roles.has(slot.info.role) && tensor.count() == 1;
  if (request.whole && scale != 1)
    return add(id, unscaled(tensor, scale).view(), request, 1, extra);
  Record& record = extra;
  record.stats = compute_stats(tensor, options_for(request));
  if (scale != 1) record.stats.scale(1 / scale);
  record.dtype = tensor.dtype;
  record.requested = request.statistics;
  record.whole = request.whole ? 1 : 0;
  identify(slot, record);
  if (request.whole && record.is_inline()) {
    copy_elements(tensor, 0, record.stats.count, &record.element);
  } else if (request.whole && pipeline_ != nullptr) {
    stage(slot, record, tensor);
  }
  store(slot, record, tensor.shape);
}

void Recorder::add_sparse(TensorId id, const TensorView& values, const TensorView& indices,
                          std::span<const int64_t> shape, double scale) {
  Slot& slot = slots_.at(static_cast<size_t>(id));
  const Request wanted = request(id);
  const TensorView whole{values.data, values.dtype, shape};
  Record record{.requested = wanted.statistics,
                .dtype = values.dtype,
                .stats = compute_sparse_stats(values, indices, whole.count(), options_for(wanted))};
  if (scale != 1) record.stats.scale(1 / scale);
  identify(slot, record);
  store(slot, record, shape);
}

void Recorder::identify(Slot& slot, Record& record) {
  if (!slot.number) define(slot, slot.number.emplace(numbered_++));
  if (slot.step != batch_.step.global_step()) slot.parts = 0;
  slot.step = batch_.step.global_step();
  record.tensor = *slot.number;
  record.part = replaced_roles.has(slot.info.role) ? 0 : slot.parts;
  held_.erase(record.tensor);
}

void Recorder::stage(const Slot& slot, const Record& record, const TensorView& tensor) {
  const auto header = std::make_shared<const ValueHeader>(
      ValueHeader{batch_.step.global_step(), record.tensor, record.part, tensor.dtype,
                  ChunkGrid(tensor.shape, size_of(tensor.dtype))});
  for (int64_t index = 0; index < header->grid.chunks(); ++index) {
    Chunk chunk = pipeline_->stage(header, tensor, index);
    if (replaced_roles.has(slot.info.role)) {
      held_[record.tensor].push_back(std::move(chunk));
    } else {
      pipeline_->send(std::move(chunk));
    }
  }
}

void Recorder::store(Slot& slot, Record record, std::span<const int64_t> shape) {
  record.order = order_++;
  record.rank = static_cast<uint8_t>(shape.size());
  record.shape = static_cast<uint32_t>(batch_.shapes.size());
  batch_.shapes.insert(batch_.shapes.end(), shape.begin(), shape.end());
  if (record.part < slot.parts && slot.row < batch_.records.size()) {
    batch_.records[slot.row] = record;
    return;
  }
  slot.row = batch_.records.size();
  ++slot.parts;
  batch_.records.push_back(record);
}

void Recorder::send() {
  if (batch_.records.empty()) return;
  StepBatch next{batch_.step};
  next.records.reserve(batch_.records.size());
  next.shapes.reserve(batch_.shapes.size());
  StepBatch full = std::exchange(batch_, std::move(next));
  if (pipeline_ == nullptr) return;
  for (auto& [tensor, chunks] : std::exchange(held_, {})) {
    for (Chunk& chunk : chunks) pipeline_->send(std::move(chunk));
  }
  pipeline_->send(std::move(full));
}

}  // namespace tensortap
