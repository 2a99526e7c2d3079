#include "recorder.hpp"

#include <bit>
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

/// A shard's shape, the whole tensor's, and where the shard begins.
Shape sizes_of(const TensorView& tensor, const Shard& shard) {
  Shape sizes;
  for (const auto& list : {tensor.shape, shard.whole_shape, shard.offset}) {
    if (list.size() != tensor.shape.size()) throw Error("a shard and its place differ in rank");
    sizes.insert(sizes.end(), list.begin(), list.end());
  }
  return sizes;
}

/// Starts the statistics of every tensor that is on a GPU.
std::vector<std::optional<PendingStats>> launch_for(std::span<const Capture> captures) {
  const auto view = [&](size_t row) -> const TensorView& { return captures[row].tensor.view; };
  std::vector<std::optional<PendingStats>> pending(captures.size());
  for (size_t first = 0; first < captures.size(); ++first) {
    if (!view(first).on_gpu() || pending[first]) continue;
    std::vector<size_t> rows;
    std::vector<TensorView> views;
    std::vector<StatsOptions> options;
    for (size_t row = first; row < captures.size(); ++row) {
      if (!share_a_stream(view(first), view(row))) continue;
      rows.push_back(row);
      views.push_back(view(row));
      options.push_back(options_for(captures[row].request));
    }
    std::vector<PendingStats> launched = launch_stats(views, options);
    for (size_t i = 0; i < rows.size(); ++i) pending[rows[i]] = std::move(launched[i]);
  }
  return pending;
}

}  // namespace

void Recorder::Entry::then(LateRecord::Finish more, std::shared_ptr<Fence> later) {
  finish = [first = std::move(finish), more = std::move(more)](Record& late, auto& measurements) {
    return (!first || first(late, measurements)) && more(late, measurements);
  };
  if (later) fence = std::move(later);
}

Recorder::Recorder(CapturePlan plan, const HookConfig& config) : plan_(std::move(plan)) {
  if (config.flight_recorder.empty()) return;
  flight_recorder_ = std::make_shared<FlightRecorder>(config);
  held_memory_ = std::make_shared<HostCopy::Pools>(2 * config.max_buffer_bytes);
}

void Recorder::write_to(Pipeline& pipeline) {
  pipeline_ = &pipeline;
  pipeline.send([saved = plan_.saved()](Writer& writer) {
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
  if (slot.info.amend(info) && slot.defined) {
    sampler_.reconsider(static_cast<uint32_t>(known->second), slot.info);
    define(known->second);
  }
  return known->second;
}

void Recorder::define(TensorId id) {
  if (pipeline_ == nullptr) return;
  slot(id).defined = true;
  pipeline_->send([number = static_cast<uint32_t>(id), info = info(id),
                   flight = flight_recorder_](Writer& writer) {
    writer.define(number, info);
    if (flight) flight->define(number, info);
  });
}

Request Recorder::request(TensorId id, bool sharded) const {
  const Slot& slot = slots_.at(static_cast<size_t>(id));
  return plan_.request(slot.membership, slot.info.role, sharded);
}

void Recorder::begin(const Step& step) {
  step_ = step;
  order_ = 0;
  overflows_.clear();
  old_gradients_.clear();
  plan_.move_to(step.mode, step.mode_step());
  if (!plan_.due_roles().has(Role::gradient)) unclaimed_.clear();
}

void Recorder::add(std::span<const Capture> captures) {
  const std::vector<std::optional<PendingStats>> pending = launch_for(captures);
  for (size_t row = 0; row < captures.size(); ++row) add_one(captures[row], pending[row]);
}

void Recorder::add_one(const Capture& capture, const std::optional<PendingStats>& pending) {
  const auto& [id, tensor, frozen, shard] = capture.tensor;
  const bool whole =
      capture.request.whole || (number_roles.has(info(id).role) && tensor.count() == 1);
  Entry entry{
      id,
      {.requested = capture.request.statistics,
       .dtype = tensor.dtype,
       .rank = static_cast<uint8_t>(tensor.shape.size()),
       .whole = static_cast<uint8_t>(whole),
       .flags = static_cast<uint8_t>((frozen ? Record::frozen : 0) | (shard ? Record::sharded : 0)),
       .timestamp = capture.timestamp,
       .stats = {tensor.count()}}};
  const Shape shard_sizes = shard ? sizes_of(tensor, *shard) : Shape();
  const std::span<const int64_t> sizes = shard ? shard_sizes : tensor.shape;
  identify(entry);
  read(entry, capture, pending);
  if (pipeline_ != nullptr) annotate(entry, tensor);
  if (pipeline_ != nullptr && capture.request.held) {
    held_.push_back({entry.record,
                     {sizes.begin(), sizes.end()},
                     capture.scale,
                     std::make_shared<HostCopy>(tensor, held_memory_)});
    held_.back().record.order = order_;
  }
  store(std::move(entry), sizes);
}

void Recorder::read(Entry& entry, const Capture& capture,
                    const std::optional<PendingStats>& pending) {
  const TensorView& tensor = capture.tensor.view;
  Record& record = entry.record;
  const bool is_inline = record.whole != 0 && record.is_inline();
  std::optional<StatsPass> pass;
  if (!pending) pass.emplace(tensor, options_for(capture.request));
  if (pipeline_ != nullptr && record.whole != 0 && !is_inline) stage(entry, capture, pass);
  if (pass) record.stats = pass->finish();
  if (pass && is_inline) copy_elements(tensor, 0, record.stats.count, &record.element);
  if (pass && capture.scale.known()) return unscale(record, capture.scale.get());
  entry.finish = [pending, is_inline, scale = capture.scale](Record& late, auto& /*measurements*/) {
    if (pending) late.stats = pending->get();
    if (pending && is_inline) late.element = pending->first_element();
    unscale(late, scale.get());
    return true;
  };
  entry.fence = pending ? pending->fence() : capture.scale.fence();
}

void Recorder::annotate(Entry& entry, const TensorView& tensor) {
  const Record& record = entry.record;
  if (!may_train(step_.mode) || record.part > 0 || record.is(Record::frozen)) return;
  if (auto taken = sampler_.take(record.tensor, info(entry.id), tensor, step_.mode_step()))
    entry.then(std::move(taken->finish), std::move(taken->fence));

  std::vector<Number> sizes;
  for (const auto& [id, size] : old_gradients_) {
    if (id != entry.id) continue;
    if (size.known() && size.get() == 0) return;
    sizes.push_back(size);
  }
  if (sizes.empty()) return;
  entry.then([sizes](Record& late, auto& /*measurements*/) {
    if (std::ranges::all_of(sizes, [](const Number& size) { return size.get() > 0; }))
      late.flags |= Record::accumulated;
    return true;
  });
}

void Recorder::add_sparse(const Capture& values, const TensorView& indices,
                          std::span<const int64_t> shape) {
  const std::array<Capture, 2> both{values, {{values.tensor.id, indices}, {}}};
  const std::vector<std::optional<PendingStats>> pending = launch_for(both);
  std::array<Stats, 2> known;
  for (size_t i = 0; i < both.size(); ++i) {
    if (!pending[i])
      known.at(i) = compute_stats(both.at(i).tensor.view, options_for(both.at(i).request));
  }
  Entry entry{values.tensor.id,
              {.requested = values.request.statistics,
               .dtype = values.tensor.view.dtype,
               .rank = static_cast<uint8_t>(shape.size())}};
  entry.finish = [pending, known, count = TensorView{.shape = shape}.count(), scale = values.scale](
                     Record& record, auto& /*measurements*/) {
    const auto stats = [&](size_t i) {
      const std::optional<PendingStats>& late = pending[i];
      return late ? late->get() : known.at(i);
    };
    record.stats = sparse_stats(stats(0), stats(1), count);
    unscale(record, scale.get());
    return true;
  };
  if (const std::optional<PendingStats>& last = pending[1]) entry.fence = last->fence();
  identify(entry);
  store(std::move(entry), shape);
}

void Recorder::add_number(TensorId id, const Number& number, std::span<const int64_t> shape,
                          double timestamp, bool unless_zero) {
  Entry entry{id,
              {.dtype = DType::float64,
               .rank = static_cast<uint8_t>(shape.size()),
               .whole = 1,
               .timestamp = timestamp}};
  entry.finish = [number, unless_zero](Record& record, auto& /*measurements*/) {
    const double value = number.get();
    record.stats = compute_stats({&value, DType::float64});
    record.element = std::bit_cast<uint64_t>(value);
    return !unless_zero || value != 0;
  };
  entry.fence = number.fence();
  identify(entry);
  store(std::move(entry), shape);
}

void Recorder::identify(Entry& entry) {
  Slot& own = slot(entry.id);
  if (!own.defined) define(entry.id);
  if (std::exchange(own.step, step_.global_step()) != step_.global_step()) own.parts = 0;
  entry.record.tensor = static_cast<uint32_t>(entry.id);
  entry.record.part = replaced_roles.has(own.info.role) ? 0 : own.parts;
  if (entry.record.part < own.parts) entries_.at(own.row).held.reset();
}

void Recorder::stage(Entry& entry, const Capture& capture, std::optional<StatsPass>& pass) {
  const TensorView& tensor = capture.tensor.view;
  const auto header = std::make_shared<ValueHeader>(
      ValueHeader{step_.global_step(), entry.record.tensor, entry.record.part, tensor.dtype,
                  ChunkGrid(tensor.shape, size_of(tensor.dtype))});
  if (replaced_roles.has(info(entry.id).role))
    entry.held = std::make_unique<HeldChunks>(*pipeline_);
  for (int64_t index = 0; index < header->grid.chunks(); ++index) {
    if (pass) pass->advance_to(header->grid.first(index + 1));
    Chunk chunk = pipeline_->stage(header, tensor, index, capture.scale);
    if (entry.held) {
      entry.held->chunks.push_back(std::move(chunk));
    } else {
      pipeline_->send(std::move(chunk));
    }
  }
}

void Recorder::store(Entry entry, std::span<const int64_t> sizes) {
  Slot& own = slot(entry.id);
  entry.record.order = order_++;
  entry.record.shape = static_cast<uint32_t>(shapes_.size());
  shapes_.insert(shapes_.end(), sizes.begin(), sizes.end());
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
    const auto sizes = std::span(shapes_).subspan(entry.record.shape, entry.record.sizes());
    const TensorId id = entry.id;
    unclaimed_.insert_or_assign(id, std::pair(std::move(entry), Shape(sizes.begin(), sizes.end())));
  }
  std::vector<TensorId> missing;
  for (const TensorId id : gradients) {
    auto left = unclaimed_.extract(id);
    const bool sharded = left.empty() || left.mapped().first.record.is(Record::sharded);
    const Request wanted = request(id, sharded);
    if (!wanted.due || (slot(id).step == step_.global_step() && slot(id).parts > 0)) continue;
    if (left.empty() || (left.mapped().first.record.whole != 0) != wanted.whole) {
      missing.push_back(id);
      continue;
    }
    auto& [entry, shape] = left.mapped();
    identify(entry);
    if (entry.held) entry.held->chunks[0].header->global_step = step_.global_step();
    store(std::move(entry), shape);
  }
  return missing;
}

std::filesystem::path Recorder::dump() {
  std::filesystem::path directory;
  if (pipeline_ != nullptr)
    pipeline_->run([&](Writer& /*unused*/) { directory = flight_recorder_->dump(step_, held_); });
  return directory;
}

void Recorder::finish() {
  send();
  flight_recorder_.reset();
  held_memory_.reset();
  unclaimed_.clear();
  pipeline_ = nullptr;
}

void Recorder::send(bool even_empty) {
  if (entries_.empty() && !even_empty) return;
  PendingStep step{{step_, {}, shapes_}, {}, std::exchange(overflows_, {})};
  step.batch.records.reserve(entries_.size());
  for (Entry& entry : entries_) {
    if (entry.finish) step.late.push_back({step.batch.records.size(), std::move(entry.finish)});
    if (entry.fence) step.fences.push_back(std::move(entry.fence));
    step.batch.records.push_back(entry.record);
    if (!entry.held) continue;
    for (Chunk& chunk : std::exchange(entry.held->chunks, {})) pipeline_->send(std::move(chunk));
  }
  for (const Number& found : step.overflows) {
    if (found.fence()) step.fences.push_back(found.fence());
  }
  step.flight_recorder = flight_recorder_;
  step.held = std::exchange(held_, {});
  for (const HeldTensor& tensor : step.held) {
    if (tensor.copy->fence()) step.fences.push_back(tensor.copy->fence());
  }
  entries_.clear();
  shapes_.clear();
  if (pipeline_ != nullptr) pipeline_->send(std::move(step));
}

}  // namespace tensortap
