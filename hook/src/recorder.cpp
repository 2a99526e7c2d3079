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
  step_ = step;
  order_ = 0;
  plan_.move_to(step.mode, step.mode_step());
  if (!plan_.due_roles().has(Role::gradient)) unclaimed_.clear();
}

void Recorder::add(TensorId id, const TensorView& tensor, Request request, double scale,
                   Record extra) {
  request.whole |= number_roles.has(info(id).role) && tensor.count() == 1;
  if (request.whole && scale != 1)
    return add(id, unscaled(tensor, scale).view(), request, 1, extra);
  Entry entry{id, extra};
  Record& record = entry.record;
  record.stats = compute_stats(tensor, options_for(request));
  if (scale != 1) record.stats.scale(1 / scale);
  record.dtype = tensor.dtype;
  record.requested = request.statistics;
  record.whole = request.whole ? 1 : 0;
  identify(entry);
  if (request.whole && record.is_inline()) {
    copy_elements(tensor, 0, record.stats.count, &record.element);
  } else if (request.whole && pipeline_ != nullptr) {
    stage(entry, tensor);
  }
  store(std::move(entry), tensor.shape);
}

void Recorder::add_sparse(TensorId id, const TensorView& values, const TensorView& indices,
                          std::span<const int64_t> shape, double scale) {
  const Request wanted = request(id);
  const TensorView whole{values.data, values.dtype, shape};
  Entry entry{id,
              {.requested = wanted.statistics,
               .dtype = values.dtype,
               .stats = compute_sparse_stats(values, indices, whole.count(), options_for(wanted))}};
  if (scale != 1) entry.record.stats.scale(1 / scale);
  identify(entry);
  store(std::move(entry), shape);
}

void Recorder::identify(Entry& entry) {
  Slot& own = slot(entry.id);
  if (!own.number) define(own, own.number.emplace(numbered_++));
  if (std::exchange(own.step, step_.global_step()) != step_.global_step()) own.parts = 0;
  entry.record.tensor = *own.number;
  entry.record.part = replaced_roles.has(own.info.role) ? 0 : own.parts;
  if (entry.record.part < own.parts) entries_.at(own.row).held.clear();
}

void Recorder::stage(Entry& entry, const TensorView& tensor) {
  const auto header = std::make_shared<ValueHeader>(
      ValueHeader{step_.global_step(), entry.record.tensor, entry.record.part, tensor.dtype,
                  ChunkGrid(tensor.shape, size_of(tensor.dtype))});
  for (int64_t index = 0; index < header->grid.chunks(); ++index) {
    Chunk chunk = pipeline_->stage(header, tensor, index);
    if (replaced_roles.has(info(entry.id).role)) {
      entry.held.push_back(std::move(chunk));
    } else {
      pipeline_->send(std::move(chunk));
    }
  }
}

void Recorder::store(Entry entry, std::span<const int64_t> shape) {
  Slot& own = slot(entry.id);
  entry.record.order = order_++;
  entry.record.rank = static_cast<uint8_t>(shape.size());
  entry.record.shape = static_cast<uint32_t>(shapes_.size());
  shapes_.insert(shapes_.end(), shape.begin(), shape.end());
  if (entry.record.part == own.parts) {
    ++own.parts;
    own.row = entries_.size();
    entries_.emplace_back();
  }
  entries_[own.row] = std::move(entry);
}

std::vector<TensorId> Recorder::claim_gradients(const std::vector<TensorId>& gradients) {
  const std::set claimed(gradients.begin(), gradients.end());
  for (Entry& entry : std::exchange(entries_, {})) {
    Slot& own = slot(entry.id);
    if (own.info.role != Role::gradient || claimed.contains(entry.id)) {
      own.row = entries_.size();
      entries_.push_back(std::move(entry));
      continue;
    }
    own.parts = 0;
    const auto sizes = std::span(shapes_).subspan(entry.record.shape, entry.record.rank);
    const TensorId id = entry.id;
    unclaimed_.insert_or_assign(id, std::pair(std::move(entry), Shape(sizes.begin(), sizes.end())));
  }
  std::vector<TensorId> missing;
  for (const TensorId id : gradients) {
    auto left = unclaimed_.extract(id);
    const Request wanted = request(id);
    if (!wanted.due || (slot(id).step == step_.global_step() && slot(id).parts > 0)) continue;
    if (left.empty() || (left.mapped().first.record.whole != 0) != wanted.whole) {
      missing.push_back(id);
      continue;
    }
    auto& [entry, shape] = left.mapped();
    identify(entry);
    if (!entry.held.empty()) entry.held[0].header->global_step = step_.global_step();
    store(std::move(entry), shape);
  }
  return missing;
}

void Recorder::finish() {
  send();
  unclaimed_.clear();
  pipeline_ = nullptr;
}

void Recorder::send() {
  if (entries_.empty()) return;
  StepBatch batch{step_, {}, shapes_};
  batch.records.reserve(entries_.size());
  for (Entry& entry : entries_) {
    batch.records.push_back(entry.record);
    for (Chunk& chunk : entry.held) pipeline_->send(std::move(chunk));
  }
  entries_.clear();
  shapes_.clear();
  if (pipeline_ != nullptr) pipeline_->send(std::move(batch));
}

}  // namespace tensortap
