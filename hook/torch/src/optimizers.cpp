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

bool WrappedOptimizers::add(optim::Optimizer& optimizer) {
  if (std::ranges::count(optimizers_, &optimizer) > 0) return false;
  optimizers_.push_back(&optimizer);
  return true;
}

void WrappedOptimizers::assign_parameters(Port& port, const ModelIndex& models,
                                          bool models_changed) {
  size_t count = 0;
  for (const optim::Optimizer* optimizer : optimizers_) {
    for (const auto& group : optimizer->param_groups()) count += group.params().size();
  }
  if (std::exchange(assigned_, count) == count && !models_changed) return;
  owners_.assign(models.tensors().size(), std::nullopt);
  for (size_t number = 0; number < size(); ++number) {
    const std::vector<optim::OptimizerParamGroup>& groups = optimizers_[number]->param_groups();
    for (size_t group = 0; group < groups.size(); ++group) {
      for (const at::Tensor& parameter : groups[group].params()) {
        const StateTensor* state = models.find(parameter);
        if (state == nullptr || !state->gradient) continue;
        owners_[state - models.tensors().data()] = number;
        port.assign(state->id, *state->gradient, number, group);
      }
    }
  }
}

void WrappedOptimizers::record_learning_rates(Port& port, size_t optimizer) const {
  const std::vector<optim::OptimizerParamGroup>& groups = optimizers_[optimizer]->param_groups();
  for (size_t group = 0; group < groups.size(); ++group) {
    try {
      const double rate = groups[group].options().get_lr();
      port.record(port.declare(learning_rate_info(optimizer, group)), {&rate, DType::float64});
    } catch (const c10::Error&) {
      port.report(Note::Kind::not_observed,
                  "the learning rate: the optimizer's options have no get_lr()");
    }
  }
}

void WrappedOptimizers::record_state(Port& port, const ModelIndex& models, size_t optimizer) const {
  const auto& states = optimizers_[optimizer]->state();
  std::vector<NamedTensor> tensors;
  for (const StateTensor& parameter : models.tensors()) {
    const auto state = states.find(parameter.tensor.unsafeGetTensorImpl());
    if (state == states.end()) continue;
    const std::optional<Variables> variables = variables_of(state->second.get());
    if (!variables)
      port.report(Note::Kind::not_observed, "the state of an optimizer that is not LibTorch's");
    for (const auto& [name, tensor] : variables.value_or(Variables())) {
      const TensorInfo info = optimizer_variable_info(port.info_of(parameter.id).name, name);
      tensors.push_back({port.declare(info), tensor});
    }
  }
  record_tensors(port, tensors);
}

}  // namespace tensortap
