#include "step_events.hpp"

#include <torch/csrc/autograd/graph_task.h>

#include <ranges>

#include "tensors.hpp"

namespace tensortap {

StepEvents::StepEvents(Port& port, ModelIndex& models, WrappedOptimizers& optimizers,
                       const Answer& answer)
    : port_(port),
      models_(models),
      optimizers_(optimizers),
      due_(answer.due),
      due_at_first_(answer.due),
      trains_(answer.may_train),
      tracer_(port, models, std::bind_front(&StepEvents::record_layer_output, this),
              std::bind_front(&StepEvents::model_called, this)),
      listeners_(models.tensors().size()),
      reached_(models.models()),
      updated_(models.models()) {
  tracer_.records_inputs = due_.has(Role::layer_input);
}

void StepEvents::begin() {
  if ((due_ & ~Roles{Role::loss, Role::metric}).empty()) return;
  for (const StateTensor& state : models_.tensors()) listen_to(state);
  watch_operators(shared_from_this());
}

void StepEvents::finish(const Answer& answer) {
  follow(answer);
  for (const size_t optimizer : stepped_) {
    const Answer ended = port_.update_ended(optimizer, Update::applied);
    if (ended.take.has(Role::optimizer_variable) && optimizer < optimizers_.size())
      optimizers_.record_state(port_, models_, optimizer);
  }
  if (models_.tensors().empty() || failure_) return;
  if (!tracer_.saw_layer() && !(due_at_first_ & forward_roles).empty()) {
    port_.report(Note::Kind::not_observed,
                 "layers: no operator on the step's thread used a parameter");
  } else if (!tracer_.saw_output() && due_at_first_.has(Role::output)) {
    port_.report(Note::Kind::not_observed,
                 "the model's output: no loss operator consumed it; pass it to record_output");
  }
}

void StepEvents::follow(const Answer& answer) {
  if (answer.ignored) return;
  due_ = answer.due;
  if ((answer.take & state_roles).empty()) return;
  std::vector<NamedTensor> tensors;
  tensors.reserve(models_.tensors().size());
  for (const StateTensor& state : models_.tensors())
    tensors.push_back({state.id, state.tensor, state.gradient && !state.tensor.requires_grad()});
  record_tensors(port_, tensors);
}

// ---- The forward pass ----

void StepEvents::operator_starts(std::string_view name, std::span<const at::Tensor> inputs) {
  port_.guard("a layer", [&] {
    follow_state(name, inputs);
    tracing_ = !(due_ & forward_roles).empty();
    if (tracing_) tracer_.operator_starts(name, inputs);
  });
}

void StepEvents::operator_ended(std::span<const at::Tensor> outputs) {
  if (!tracing_) return;
  port_.guard("a layer", [&] {
    if (std::uncaught_exceptions() > exceptions_)
      tracer_.describe_running_layer(failure_.emplace());
    tracer_.operator_ended(outputs);
  });
}

void StepEvents::describe_failure(Fact& exception) const {
  if (!failure_) return tracer_.describe_running_layer(exception);
  exception.subject = failure_->subject;
  exception.values.insert(failure_->values.begin(), failure_->values.end());
}

void StepEvents::follow_state(std::string_view name, std::span<const at::Tensor> inputs) {
  const StateTensor* changed =
      is_in_place(name) && !inputs.empty() ? models_.find(inputs[0]) : nullptr;
  if (changed != nullptr && changed->gradient) {
    // Before any backward pass this is no update, but the program setting the weights up.
    if (tracer_.backward_done()) parameter_changes(*changed);
    return;
  }
  const StateTensor* used = nullptr;
  for (const at::Tensor& input : inputs) {
    if (const StateTensor* state = models_.find(input)) {
      used = state;
      listen_to(*state);  // It may have been unfrozen since the step began.
    }
  }
  if (used != nullptr && !model_seen_ && (changed != nullptr || inputs.size() > 1))
    model_called(used->owner->model);
}

void StepEvents::model_called(size_t model) {
  model_seen_ = true;
  follow(port_.model_called(models_.call_of(model)));
}

void StepEvents::record_layer_output(const LayerTensor& ids, const at::Tensor& output) {
  if (!model_seen_) follow(port_.layer_called(at::GradMode::is_enabled(), false));
  if (ids.value) record_tensor(port_, *ids.value, output);
  if (!ids.gradient || !port_.request(*ids.gradient).due) return;
  on_gradient(output, [weak = weak_from_this(), id = *ids.gradient](const at::Tensor& gradient) {
    if (const auto self = weak.lock()) record_tensor(self->port_, id, gradient);
  });
}

void StepEvents::record_output(const at::Tensor& output) {
  if (!all_updated_) tracer_.model_output(output);
}

void StepEvents::tap(const std::string& name, const at::Tensor& tensor) {
  const TensorInfo info{name, Role::layer_output};
  record_layer_output({port_.declare(info), port_.declare(gradient_info(info))}, tensor);
}

void StepEvents::record_loss(const at::Tensor& loss, const std::string& name) {
  const Answer answer = port_.loss_seen(name, at::GradMode::is_enabled());
  if (!all_updated_) follow(answer);
  tracer_.end_pass();
  std::optional<LossPart> part;
  if (answer.due.has(Role::loss) && !loss.is_meta()) {
    const at::Tensor dense = viewable(loss);
    part = port_.record_loss(port_.declare({name, Role::loss}), view_of(dense),
                             loss.grad_fn() ? loss.grad_fn()->name() : "");
  }
  on_gradient(loss, [weak = weak_from_this(), part](const at::Tensor& gradient) {
    const auto self = weak.lock();
    if (!self) return;
    self->port_.guard("the loss's gradient", [&] {
      self->backward_runs(true);
      if (part) self->port_.loss_gradient(*part, view_of(viewable(gradient)));
    });
  });
}

// ---- The backward pass ----

void StepEvents::listen_to(const StateTensor& parameter) {
  std::optional<OnAccumulate>& listener = listeners_[index_of(parameter)];
  if (listener || !trains_ || !parameter.tensor.requires_grad()) return;
  listener.emplace(parameter.tensor, [this, model = parameter.owner->model] {
    reached_[model] = true;
    backward_runs(false);
  });
}

void StepEvents::backward_runs(bool early) {
  const int pass = torch::autograd::get_current_graph_task_id();
  if (awaited_pass_.exchange(pass) == pass) return;
  if (port_.backward_began().due.has(Role::gradient) && early) show_old_gradients();
  at_end_of_backward([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->backward_ended();
  });
}

void StepEvents::show_old_gradients() {
  std::set<std::pair<size_t, std::optional<size_t>>> shown;
  for (const StateTensor& state : models_.tensors() | std::views::reverse) {
    if (!state.gradient || !state.tensor.requires_grad() ||
        !shown.emplace(state.owner->model, optimizers_.owner_of(index_of(state))).second) {
      continue;
    }
    const at::Tensor& old = state.tensor.grad();
    const at::Tensor dense = old.defined() && !old.is_sparse() ? viewable(old) : at::Tensor();
    port_.old_gradient(*state.gradient,
                       dense.defined() ? std::optional(view_of(dense)) : std::nullopt);
  }
}

void StepEvents::backward_ended() {
  const Answer answer = port_.backward_ended();
  follow(answer);
  tracer_.end_backward();
  if (!answer.take.has(Role::gradient)) return;
  std::vector<NamedTensor> gradients;
  for (const StateTensor& state : models_.tensors()) {
    // The gradients of a model that was not reached are left over from an earlier step.
    if (state.gradient && state.tensor.requires_grad() && reached_[state.owner->model])
      gradients.push_back({*state.gradient, state.tensor.grad()});
  }
  record_tensors(port_, gradients);
}

void StepEvents::record_gradients_again() {
  // With no backward pass at all, the loop has made the gradients itself.
  if (!tracer_.backward_done()) std::ranges::fill(reached_, true);
  backward_ended();
}

// ---- The update ----

void StepEvents::parameter_changes(const StateTensor& parameter) {
  const size_t model = parameter.owner->model;
  const std::optional<size_t> wrapped = optimizers_.owner_of(index_of(parameter));
  const size_t optimizer = wrapped.value_or(Port::unwrapped_optimizer(model));
  if (!wrapped && parameter.gradient)
    port_.assign(parameter.id, *parameter.gradient, optimizer, {});
  const bool first_of_model = !updated_[model];
  updated_[model] = true;
  if (stepped_.insert(optimizer).second) {
    const Answer answer = port_.update_began(optimizer);
    follow(answer);
    if (wrapped && answer.take.has(Role::learning_rate))
      optimizers_.record_learning_rates(port_, optimizer);
  } else if (!first_of_model) {
    return;
  }
  // What follows the last update is a closure's second evaluation.
  all_updated_ = every_model_updated();
  if (all_updated_) follow(port_.mute(true));
}

bool StepEvents::every_model_updated() const {
  const auto wrapped = std::distance(stepped_.begin(), stepped_.lower_bound(optimizers_.size()));
  return optimizers_.size() > 0 && std::cmp_equal(wrapped, optimizers_.size()) &&
         std::ranges::all_of(models_.tensors(), [&](const StateTensor& state) {
           return updated_[state.owner->model] || !state.tensor.requires_grad();
         });
}

}  // namespace tensortap
