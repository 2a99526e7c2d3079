#include "record/recorder.hpp"

#include <fmt/format.h>

namespace tensortap {
namespace {

/// Only the last value in a step counts for these.
constexpr Roles replaced_roles{Role::gradient, Role::learning_rate, Role::loss_scale};
/// Single numbers in these roles read back through `value`, whatever was asked for.
constexpr Roles number_roles{Role::loss, Role::learning_rate, Role::loss_scale};

/// A shard's shape, the whole tensor's, and where the shard begins.
Shape sizes_of(const TensorView& tensor, const Shard& shard) {
  Shape sizes;
  for (const auto& list : {tensor.shape, shard.whole_shape, shard.offset}) {
    if (list.size() != tensor.shape.size()) throw Error("a shard and its place differ in rank");
    sizes.insert(sizes.end(), list.begin(), list.end());
  }
  return sizes;
}

}  // namespace

Recorder::Recorder(CapturePlan plan, const HookConfig& config, Output& output, LossScale& scale)
    : tensors(std::move(plan)),
      output_(output),
      scale_(scale),
      loss_parts_(open_, config.world_size) {
  if (config.flight_recorder.empty()) return;
  flight_recorder_ = std::make_shared<FlightRecorder>(config);
  held_memory_ = std::make_shared<HostCopy::Pools>(2 * config.max_buffer_bytes);
}

void Recorder::begin(const Step& step) {
  step_ = step;
  open_.clear();
  overflows_.clear();
  doubtful_losses_.clear();
  loss_parts_.clear();
  records_sent_ = 0;
  layers.start_pass();
  scale_.begin_step();
  gradients_.begin_step(!may_train(step.mode) || tensors.plan().due_roles().has(Role::gradient));
}

void Recorder::begin_pass(bool trains) {
  layers.start_pass();
  generated_.begin_pass(trains);
}

Number Recorder::scale_for(Role role) const {
  return gradient_roles.has(role) ? scale_.given().value_or(0) : 0;
}

void Recorder::add(std::span<const Handover> handed) {
  captures_.clear();
  for (const Handover& tensor : handed) {
    const Request wanted = tensors.request(tensor.id, tensor.shard.has_value());
    if (!wanted.due || (gradients_.used(tensor.id) && open_.parts(tensor.id) > 0)) continue;
    const TensorInfo& info = tensors.info(tensor.id);
    output_.guard(info.name, [&] {
      tensor.view.check();
      const bool checked =
          !captures_.empty() && share_a_stream(captures_.back().tensor->view, tensor.view);
      if (!checked && !output_.can_read(tensor.view)) return;
      if (tensor.shard) output_.open_for_shards();
      captures_.push_back({&tensor, wanted, scale_for(info.role)});
    });
  }
  if (captures_.empty()) return;
  output_.guard(tensors.info(captures_[0].tensor->id).name, [&] {
    launch(captures_);
    for (const Capture& capture : captures_) add_one(capture, true);
  });
  captures_.clear();
}

void Recorder::add_unscheduled(const Handover& tensor, const Request& request) {
  Capture capture{&tensor, request};
  launch({&capture, 1});
  add_one(capture, false);
}

std::optional<size_t> Recorder::add_one(const Capture& capture, bool scheduled) {
  const auto& [id, tensor, frozen, shard] = *capture.tensor;
  const TensorInfo& info = tensors.info(id);
  const bool replaces = replaced_roles.has(info.role);
  const uint32_t part = replaces ? 0 : open_.parts(id);
  Entry entry{.id = id, .record = {}, .order = open_.next_order(), .scheduled = scheduled};
  entry.whole = capture.request.whole || (number_roles.has(info.role) && tensor.count() == 1);
  if (entry.whole && part > 0 && open_.full()) {
    entry.whole = false;
    output_.report(Note::Kind::gap, "a step has too many tensors to keep the elements of them all");
  }
  const Shape shard_sizes = shard ? sizes_of(tensor, *shard) : Shape();
  const std::span<const int64_t> sizes = shard ? shard_sizes : tensor.shape;

  Pipeline* pipeline = output_.pipeline();
  std::optional<Staging> staging;
  tensors.use(id);
  if (entry.whole && pipeline != nullptr) {
    describe_tensors();
    staging.emplace(Staging{*pipeline, step_.global_step(), part, replaces});
  }
  reduce(capture, entry, staging);
  if (pipeline == nullptr) return std::nullopt;

  if (capture.request.held) {
    const Record place{.tensor = static_cast<uint32_t>(id),
                       .order = entry.order,
                       .part = part,
                       .rank = static_cast<uint8_t>(tensor.shape.size()),
                       .flags = shard ? Record::sharded : uint8_t{0}};
    held_.push_back({place, Shape(sizes.begin(), sizes.end()), capture.scale,
                     std::make_shared<HostCopy>(tensor, held_memory_)});
  }
  if (may_train(step_.mode) && part == 0 && !frozen)
    entry.sample = sampler_.take(static_cast<uint32_t>(id), info, tensor, step_.counters.trained());
  if (generated_.holding() && forward_roles.has(info.role)) {
    generated_.look_at(info, tensor, entry.record);
    if (!entry.whole && capture.request.statistics == 0) {
      generated_.hold(std::move(entry), sizes);
      return std::nullopt;
    }
  }
  return store(std::move(entry), sizes);
}

std::optional<size_t> Recorder::store(Entry entry, std::span<const int64_t> sizes) {
  const Role role = tensors.info(entry.id).role;
  if (!replaced_roles.has(role)) return open_.add(std::move(entry), sizes);
  if (role == Role::gradient) gradients_.mark_if_never_cleared(entry);
  open_.replace(std::move(entry), sizes);
  return std::nullopt;
}

void Recorder::add_sparse(const Handover& values, const TensorView& indices,
                          std::span<const int64_t> shape) {
  const Capture capture{&values, tensors.request(values.id, false),
                        scale_for(tensors.info(values.id).role)};
  if (!capture.request.due || (gradients_.used(values.id) && open_.parts(values.id) > 0)) return;
  tensors.use(values.id);
  store({.id = values.id,
         .record = reduce_sparse(capture, indices, shape),
         .order = open_.next_order()},
        shape);
}

void Recorder::add_scalar(TensorId id, const Number& value, double timestamp) {
  // A scalar has the shape [1] in smdebug, whose users index it.
  constexpr std::array<int64_t, 1> shape{1};
  if (open_.full())
    output_.report(Note::Kind::gap, "a step has too many scalars to keep each of them apart");
  tensors.use(id);
  open_.add({.id = id,
             .record = record_of(value, shape.size(), timestamp),
             .order = open_.next_order(),
             .whole = !open_.full(),
             .scheduled = false},
            shape);
}

std::optional<uint32_t> Recorder::add_loss(const Handover& loss, std::string_view node) {
  Capture capture{&loss, tensors.request(loss.id, false)};
  if (!capture.request.due) return std::nullopt;
  launch({&capture, 1});
  const std::optional<size_t> row = add_one(capture, true);
  if (!row) return std::nullopt;
  const Entry& entry = open_.entries()[*row];
  if (!saw_bad_loss_ && (!entry.record.known() || !entry.record.get().stats.all_finite()))
    doubtful_losses_.push_back(entry.record);
  if (loss.view.count() != 1 || !entry.whole || !is_floating(loss.view.dtype)) return std::nullopt;
  return loss_parts_.add(*row, node);
}

void Recorder::add_loss_gradient(uint32_t number, const Number& gradient) {
  loss_parts_.add_gradient(number, gradient);
  scale_.observe(gradient);
}

bool Recorder::take_first_bad_loss() {
  const bool before = saw_bad_loss_;
  std::erase_if(doubtful_losses_, [&](const Later<Record>& loss) {
    if (!loss.ready()) return false;
    output_.guard("the loss", [&] { saw_bad_loss_ |= !loss.get().stats.all_finite(); });
    return true;
  });
  return saw_bad_loss_ && !before;
}

void Recorder::apply_plan() {
  generated_.settle(false);
  for (Entry& entry : open_.entries()) {
    if (!entry.scheduled || entry.written) continue;
    const Request wanted = tensors.request(entry.id, true);
    entry.dropped |= !wanted.due;
    if (wanted.whole || number_roles.has(tensors.info(entry.id).role)) continue;
    entry.whole = false;
    entry.chunks.reset();
  }
}

void Recorder::add_loss_scale() {
  if (scale_.first_guess() > 0 && !std::exchange(stated_guess_, true)) {
    warn(fmt::format(
        "the loss seems to be scaled by {}; gradients are saved as they are, unless you "
        "call set_loss_scale",
        scale_.first_guess()));
    output_.state({fact_kind::guessed_loss_scale, {}, {{"scale", scale_.first_guess()}}});
  }
  const Number& scale = scale_.given() ? *scale_.given() : scale_.guess();
  if (!tensors.plan().due_roles().has(Role::loss_scale) || (scale.known() && scale.get() == 0))
    return;
  const TensorId id = tensors.declare(
      {scale_.given() ? "optimizer/loss_scale" : "optimizer/guessed_loss_scale", Role::loss_scale});
  if (!tensors.request(id, false).due) return;
  tensors.use(id);
  open_.replace({.id = id,
                 .record = record_of(scale, 0, 0),
                 .order = open_.next_order(),
                 .whole = true,
                 .unless_zero = true},
                {});
}

void Recorder::send_open_step() {
  add_loss_scale();
  send(false, false);
}

void Recorder::end_step(bool even_empty) {
  generated_.settle(false);
  add_loss_scale();
  loss_parts_.weigh(scale_.given().value_or(scale_.guess()));
  gradients_.end_step();
  if (records_sent_ > 0) {
    for (size_t row = 0; row < open_.entries().size(); ++row) {
      if (open_.entries()[row].chunks) open_.touch(row);
    }
  }
  send(true, even_empty || records_sent_ > 0);
}

void Recorder::describe_tensors() {
  for (const TensorId id : tensors.take_changed()) {
    const auto number = static_cast<uint32_t>(id);
    sampler_.reconsider(number, tensors.info(id));
    output_.pipeline()->send(
        [number, info = tensors.info(id), flight = flight_recorder_](Writer& writer) {
          writer.define(number, info);
          if (flight) flight->define(number, info);
        });
  }
}

void Recorder::send(bool ended, bool even_empty) {
  if (output_.pipeline() == nullptr || (!open_.has_unsent() && !even_empty)) return;
  describe_tensors();
  PendingStep step(step_);
  const auto has_arrived = [&](const Entry& entry) {
    return entry.record.ready() && entry.sample.ready() && !gradients_.in_doubt(entry.id);
  };
  open_.send(step, ended, ended ? std::function<bool(const Entry&)>() : has_arrived);
  if (step.batch.records.empty() && !even_empty) return;
  records_sent_ += step.batch.records.size();
  for (const Number& found : overflows_) {
    if (ended || found.ready()) step.add_overflow(found);
  }
  if (ended) {
    for (const Later<Record>& loss : std::exchange(doubtful_losses_, {})) step.add_loss(loss);
  }
  if (flight_recorder_) step.add_for_flight_recorder(flight_recorder_, std::exchange(held_, {}));
  output_.pipeline()->send(std::move(step));
}

std::filesystem::path Recorder::dump() {
  if (output_.pipeline() == nullptr) return {};
  describe_tensors();
  std::filesystem::path directory;
  output_.pipeline()->run([&](Writer&) { directory = flight_recorder_->dump(step_, held_); });
  return directory;
}

void Recorder::release() {
  open_.clear();
  gradients_.clear();
  held_.clear();
  flight_recorder_.reset();
  held_memory_.reset();
}

}  // namespace tensortap
