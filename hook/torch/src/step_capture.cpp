#include "step_capture.hpp"

#include <torch/csrc/autograd/graph_task.h>

#include <ranges>

#include "tensors.hpp"

namespace tensortap {

StepCapture::StepCapture(Hook& hook, ModelIndex& models, Optimizers& optimizers,
                         LayerIds& layer_ids)
    : hook_(hook),
      models_(models),
      optimizers_(optimizers),
      due_(hook.due_roles()),
      tracer_(hook, models, layer_ids,
              [this](const LayerIds::Ids& ids, const at::Tensor& output) {
                record_layer_output(ids, output);
              }),
      progress_(models.tensors().size()) {}

void StepCapture::begin() {
  for (const StateTensor& state : models_.tensors()) listen_to(state);
  watch_operators(shared_from_this());
}

void StepCapture::finish() {
  record_weights();
  for (size_t optimizer = 0; optimizer < optimizers_.size(); ++optimizer) {
    if (!stepped_.contains(optimizer)) optimizers_.record_learning_rates(hook_, optimizer);
  }
  optimizers_.record_state(hook_, models_);
  if (models_.tensors().empty()) return;
  if (!tracer_.saw_layer() && !(due_ & forward_roles).empty()) {
    hook_.report(Note::Kind::not_observed,
                 "layers: no operator on the step's thread used a parameter");
  } else if (!tracer_.saw_output() && due_.has(Role::output)) {
    hook_.report(Note::Kind::not_observed,
                 "the model's output: no loss operator consumed it; pass it to record_output");
  }
}

void StepCapture::operator_starts(std::string_view name, std::span<const at::Tensor> inputs) {
  hook_.guard("a layer", [&] {
    follow_state(name, inputs);
    tracing_ = !(due_ & forward_roles).empty() && !over();
    if (tracing_) tracer_.operator_starts(name, inputs);
  });
}

void StepCapture::operator_ended(std::span<const at::Tensor> outputs) {
  if (tracing_) hook_.guard("a layer", [&] { tracer_.operator_ended(outputs); });
}

void StepCapture::follow_state(std::string_view name, std::span<const at::Tensor> inputs) {
  const StateTensor* changed =
      is_in_place(name) && !inputs.empty() ? models_.find(inputs[0]) : nullptr;
  if (changed != nullptr && changed->gradient) {
    // Before any backward pass this is no update, but the program setting the weights up.
    if (tracer_.backward_done()) update_begins(*changed);
    return;
  }
  bool uses_state = false;
  for (const at::Tensor& input : inputs) {
    if (const StateTensor* state = models_.find(input)) {
      uses_state = true;
      listen_to(*state);  // It may have been unfrozen since the step began.
    }
  }
  if (changed != nullptr || (uses_state && inputs.size() > 1)) record_weights();
}

void StepCapture::listen_to(const StateTensor& parameter) {
  if (!may_train(hook_.mode()) || !parameter.tensor.requires_grad() || progress(parameter).listener)
    return;
  progress(parameter).listener.emplace(parameter.tensor, [this] { await_end_of_backward(); });
}

void StepCapture::record_weights() {
  if (std::exchange(weights_recorded_, true)) return;
  hook_.observe(models_.module_state());
  std::vector<NamedTensor> tensors;
  tensors.reserve(models_.tensors().size());
  for (const StateTensor& state : models_.tensors()) {
    tensors.push_back({state.id, state.tensor, state.gradient && !state.tensor.requires_grad()});
  }
  record_tensors(hook_, tensors);
}

void StepCapture::record_layer_output(const LayerIds::Ids& ids, const at::Tensor& output) {
  record_weights();
  record_tensor(hook_, ids.value, output);
  if (!ids.gradient || !hook_.request(*ids.gradient).due) return;
  on_gradient(output, [weak = weak_from_this(), id = *ids.gradient](const at::Tensor& gradient) {
    if (const auto self = weak.lock()) record_tensor(self->hook_, id, gradient);
  });
}

void StepCapture::show_old_gradients() {
  if (awaited_pass_ == torch::autograd::get_current_graph_task_id()) return;
  std::set<std::pair<size_t, std::string_view>> shown;
  for (const StateTensor& state : models_.tensors() | std::views::reverse) {
    if (!state.gradient || !state.tensor.requires_grad() ||
        !shown.emplace(state.owner->model, hook_.info_of(state.id).source).second) {
      continue;
    }
    const at::Tensor& old = state.tensor.grad();
    const at::Tensor dense = old.defined() && !old.is_sparse() ? viewable(old) : at::Tensor();
    hook_.observe_old_gradient(*state.gradient,
                               dense.defined() ? std::optional(view_of(dense)) : std::nullopt);
  }
}

void StepCapture::await_end_of_backward() {
  const int pass = torch::autograd::get_current_graph_task_id();
  if (awaited_pass_.exchange(pass) == pass) return;
  at_end_of_backward([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->record_gradients();
  });
}

void StepCapture::record_gradients() {
  record_weights();
  tracer_.end_backward();
  std::vector<NamedTensor> gradients;
  for (const StateTensor& state : models_.tensors()) {
    if (state.gradient && state.tensor.requires_grad() && !progress(state).updated && !over()) {
      gradients.push_back({*state.gradient, state.tensor.grad()});
    }
  }
  record_tensors(hook_, gradients);
}

void StepCapture::update_begins(const StateTensor& parameter) {
  if (std::exchange(progress(parameter).updated, true) || over()) return;
  hook_.observe(Update::applied);
  const std::optional<size_t> optimizer = optimizers_.owner_of(parameter.tensor);
  if (!optimizer || !stepped_.insert(*optimizer).second) return;
  optimizers_.record_learning_rates(hook_, *optimizer);
  optimizers_.describe_parameters(hook_, models_);
}

void StepCapture::record_loss(const at::Tensor& loss, const std::string& name) {
  if (!losses_.insert(name).second && over()) return;
  record_weights();
  tracer_.end_pass();
  record_tensor(hook_, hook_.declare({name, Role::loss}), loss);
  if (loss.numel() != 1 || loss.is_complex() || loss.is_meta()) return;
  on_gradient(loss, [weak = weak_from_this()](const at::Tensor& gradient) {
    const auto self = weak.lock();
    if (!self) return;
    self->hook_.guard("the loss scale",
                      [&] { self->hook_.observe_loss_gradient(view_of(viewable(gradient))); });
    self->hook_.guard("the gradients", [&] { self->show_old_gradients(); });
  });
}

void StepCapture::record_output(const at::Tensor& output) {
  if (!over()) tracer_.model_output(output);
}

void StepCapture::tap(const std::string& name, const at::Tensor& tensor) {
  if (over()) return;
  const TensorInfo info{name, Role::layer_output};
  record_layer_output({hook_.declare(info), hook_.declare(gradient_info(info))}, tensor);
}

}  // namespace tensortap
