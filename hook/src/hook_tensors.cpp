// The calls by which users and adapters hand tensors to a Hook.

#include <fmt/format.h>

#include <tensortap/hook.hpp>

#include "hook_state.hpp"

namespace tensortap {

bool Hook::can_read(const TensorView& tensor) {
  if (!in_graph_capture(tensor)) return true;
  report(Note::Kind::not_observed, "tensors on a stream that was being captured into a CUDA graph");
  return false;
}

void Hook::save_scalar(const std::string& name, double value, bool sm_metric,
                       std::optional<double> timestamp) {
  save_scalar(name, TensorView{&value, DType::float64}, sm_metric, timestamp);
}

void Hook::save_scalar(const std::string& name, const TensorView& value, bool sm_metric,
                       std::optional<double> timestamp) {
  const auto held = lock();
  if (!state_->active() || !can_read(value)) return;
  UserValue scalar{
      {"scalar/" + name, Role::scalar}, timestamp.value_or(time_now()), Number::of(value)};
  if (sm_metric) scalar.info.collections = {"sm_metrics"};
  state_->save(std::move(scalar), {});
}

void Hook::save_tensor(const std::string& name, const TensorView& tensor,
                       const std::vector<std::string>& collections) {
  const auto held = lock();
  if (!state_->active() || !can_read(tensor)) return;
  if (collections.empty())
    throw ConfigError(fmt::format("'{}' needs a collection to be saved in", name));
  std::ranges::for_each(collections, check_name);
  tensor.check();
  state_->save({{.name = name, .collections = collections}}, tensor);
  if (state_->recorder) return;
  for (const std::string& collection : collections)
    state_->config.get_collection(collection).tensor_names.insert(name);
}

void Hook::set_loss_scale(double scale) { set_loss_scale(TensorView{&scale, DType::float64}); }

void Hook::set_loss_scale(const TensorView& scale) {
  const auto held = lock();
  if (state_->active() && can_read(scale)) state_->loss_scale.declare(Number::of(scale));
}

TensorId Hook::declare(TensorInfo info) {
  const auto held = lock();
  if (!state_->recorder) throw Error("a tensor cannot be declared before the first step");
  return state_->recorder->declare(std::move(info));
}

const TensorInfo& Hook::info_of(TensorId id) const {
  const auto held = lock();
  return state_->recorder->info(id);
}

Request Hook::request(TensorId id) const {
  const auto held = lock();
  return state_->recording() ? state_->recorder->request(id, true) : Request();
}

void Hook::record(TensorId id, const TensorView& tensor) {
  const Handover handover{id, tensor};
  record({&handover, 1});
}

void Hook::record(std::span<const Handover> tensors) {
  const auto held = lock();
  State& state = *state_;
  if (!state.recording()) return;
  std::vector<Capture> captures;
  captures.reserve(tensors.size());
  for (const Handover& tensor : tensors) {
    const Request wanted = state.recorder->request(tensor.id, tensor.shard.has_value());
    if (!wanted.due) continue;
    const TensorInfo& info = state.recorder->info(tensor.id);
    guard(info.name, [&] {
      tensor.view.check();
      const bool same_stream =
          !captures.empty() && share_a_stream(captures.back().tensor.view, tensor.view);
      if (!same_stream && !can_read(tensor.view)) return;
      if (tensor.shard) state.open_for_shards();
      captures.push_back(
          {tensor, wanted, gradient_roles.has(info.role) ? state.loss_scale.value() : Number()});
    });
  }
  if (!captures.empty())
    guard(name_of(captures[0].tensor.id), [&] { state.recorder->add(captures); });
}

void Hook::record_late(TensorId id, const TensorView& tensor) {
  const auto held = lock();
  if (!state_->active()) return;
  const Capture capture{{id, tensor}, state_->recorder->request(id, false)};
  guard(name_of(id), [&] {
    if (!capture.request.due || !can_read(tensor)) return;
    state_->recorder->add({&capture, 1});
    if (!state_->in_step) state_->recorder->send();
  });
}

void Hook::record_sparse(TensorId id, const TensorView& values, const TensorView& indices,
                         std::span<const int64_t> shape) {
  const auto held = lock();
  if (!state_->recording()) return;
  Capture capture{{id, values}, state_->recorder->request(id, false)};
  if (gradient_roles.has(state_->recorder->info(id).role))
    capture.scale = state_->loss_scale.value();
  guard(name_of(id), [&] {
    if (capture.request.due && can_read(values))
      state_->recorder->add_sparse(capture, indices, shape);
  });
}

std::vector<TensorId> Hook::claim_gradients(const std::vector<TensorId>& gradients) {
  const auto held = lock();
  return state_->recording() ? state_->recorder->claim_gradients(gradients)
                             : std::vector<TensorId>();
}

void Hook::observe_loss_gradient(const TensorView& gradient) {
  const auto held = lock();
  if (!state_->recording() || state_->loss_scale.declared()) return;
  guard("the loss scale", [&] {
    if (can_read(gradient)) state_->loss_scale.observe(Number::of(gradient));
  });
}

void Hook::observe_old_gradient(TensorId id, const std::optional<TensorView>& gradient) {
  const auto held = lock();
  if (!state_->recording()) return;
  guard(name_of(id), [&] {
    const bool readable = gradient && gradient->count() > 0 && can_read(*gradient);
    state_->recorder->add_old_gradient(id, readable ? Number::of(*gradient, Statistic::l1) : 0);
  });
}

void Hook::observe_overflow(const TensorView& found) {
  const auto held = lock();
  if (!state_->recording()) return;
  guard("the scaler's verdict", [&] {
    if (can_read(found)) state_->recorder->add_overflow(Number::of(found));
  });
}

}  // namespace tensortap
