#include "optimizers.hpp"

#include "tensors.hpp"

namespace tensortap {
namespace {

namespace optim = torch::optim;

using Variables = std::vector<std::pair<const char*, at::Tensor>>;

template <typename State>
Variables adam_variables(const State& state) {
  return {{"exp_avg", state.exp_avg()},
          {"exp_avg_sq", state.exp_avg_sq()},
          {"max_exp_avg_sq", state.max_exp_avg_sq()}};
}

std::optional<Variables> variables_of(const optim::OptimizerParamState* state) {
  if (const auto* adam = dynamic_cast<const optim::AdamParamState*>(state))
    return adam_variables(*adam);
  if (const auto* adam = dynamic_cast<const optim::AdamWParamState*>(state))
    return adam_variables(*adam);
  if (const auto* rms = dynamic_cast<const optim::RMSpropParamState*>(state)) {
    return Variables{{"square_avg", rms->square_avg()},
                     {"momentum_buffer", rms->momentum_buffer()},
                     {"grad_avg", rms->grad_avg()}};
  }
  if (const auto* sgd = dynamic_cast<const optim::SGDParamState*>(state))
    return Variables{{"momentum_buffer", sgd->momentum_buffer()}};
  if (const auto* adagrad = dynamic_cast<const optim::AdagradParamState*>(state))
    return Variables{{"sum", adagrad->sum()}};
  if (const auto* lbfgs = dynamic_cast<const optim::LBFGSParamState*>(state)) {
    return Variables{{"d", lbfgs->d()}, {"prev_flat_grad", lbfgs->prev_flat_grad()}};
  }
  return std::nullopt;
}

}  // namespace

void Optimizers::add(optim::Optimizer& optimizer) {
  if (std::ranges::count(optimizers_, &optimizer) == 0) optimizers_.push_back(&optimizer);
}

std::optional<size_t> Optimizers::owner_of(const at::Tensor& parameter) const {
  const auto same = [&](const at::Tensor& other) { return other.is_same(parameter); };
  for (size_t number = 0; number < size(); ++number) {
    for (const optim::OptimizerParamGroup& group : optimizers_[number]->param_groups()) {
      if (std::ranges::any_of(group.params(), same)) return number;
    }
  }
  return std::nullopt;
}

void Optimizers::describe_parameters(Hook& hook, const ModelIndex& models) {
  size_t count = 0;
  for (const optim::Optimizer* optimizer : optimizers_) {
    for (const auto& group : optimizer->param_groups()) count += group.params().size();
  }
  if (std::exchange(described_, count) == count) return;
  for (const StateTensor& state : models.tensors()) {
    if (const std::optional<size_t> owner = owner_of(state.tensor))
      hook.declare({.name = hook.name_of(state.id), .source = optimizer_name(*owner)});
  }
}

void Optimizers::record_learning_rates(Hook& hook, size_t optimizer) const {
  if (!hook.due_roles().has(Role::learning_rate)) return;
  const std::vector<optim::OptimizerParamGroup>& groups = optimizers_[optimizer]->param_groups();
  for (size_t group = 0; group < groups.size(); ++group) {
    try {
      const double rate = groups[group].options().get_lr();
      hook.record(hook.declare(learning_rate_info(optimizer, group)), {&rate, DType::float64});
    } catch (const c10::Error&) {
      hook.report(Note::Kind::not_observed,
                  "the learning rate: the optimizer's options have no get_lr()");
    }
  }
}

void Optimizers::record_state(Hook& hook, const ModelIndex& models) const {
  if (!hook.due_roles().has(Role::optimizer_variable)) return;
  std::vector<NamedTensor> tensors;
  for (optim::Optimizer* optimizer : optimizers_) {
    for (const StateTensor& parameter : models.tensors()) {
      const auto state = optimizer->state().find(parameter.tensor.unsafeGetTensorImpl());
      if (state == optimizer->state().end()) continue;
      const std::optional<Variables> variables = variables_of(state->second.get());
      if (!variables)
        hook.report(Note::Kind::not_observed, "the state of an optimizer that is not LibTorch's");
      for (const auto& [name, tensor] : variables.value_or(Variables())) {
        tensors.push_back(
            {hook.declare(optimizer_variable_info(hook.name_of(parameter.id), name)), tensor});
      }
    }
  }
  record_tensors(hook, tensors);
}

}  // namespace tensortap
