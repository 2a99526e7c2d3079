#include "backward.hpp"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>

#include "tensors.hpp"

namespace tensortap {
namespace {

using torch::autograd::variable_list;

struct BeforeNode : torch::autograd::FunctionPreHook {
  BeforeNode(uint32_t slot, std::function<void(const at::Tensor&)> receive)
      : slot(slot), receive(std::move(receive)) {}

  variable_list operator()(const variable_list& gradients) override {
    // A pass that is after chosen tensors alone, such as a gradient penalty's, lists its nodes.
    const auto* chosen = torch::autograd::get_current_graph_task_exec_info();
    if ((chosen == nullptr || chosen->empty()) && gradients[slot].defined())
      receive(gradients[slot]);
    return gradients;
  }

  uint32_t slot;
  std::function<void(const at::Tensor&)> receive;
};

struct AfterNode : torch::autograd::FunctionPostHook {
  explicit AfterNode(std::function<void()> notify) : notify(std::move(notify)) {}

  variable_list operator()(const variable_list& outputs, const variable_list& /*inputs*/) override {
    notify();
    return outputs;
  }

  std::function<void()> notify;
};

void hook_node(const at::Tensor& tensor, std::function<void(const at::Tensor&)> receive) {
  if (!tensor.grad_fn()) return;
  tensor.grad_fn()->add_pre_hook(
      std::make_unique<BeforeNode>(tensor.output_nr(), std::move(receive)));
}

}  // namespace

void on_gradient(const at::Tensor& tensor, std::function<void(const at::Tensor&)> receive) {
  if (!tensor.requires_grad()) return;
  const at::Tensor base = tensor.is_view() ? at::Tensor(tensor._base()) : at::Tensor();
  if (!base.defined() || !base.grad_fn() || !base.is_contiguous() ||
      base.numel() != tensor.numel() || base.dtype() != tensor.dtype() ||
      !tensor.is_non_overlapping_and_dense()) {
    return hook_node(tensor, std::move(receive));
  }
  // Changing a view in place cuts its own node out of the graph, but leaves its base's.
  hook_node(base, [sizes = tensor.sizes().vec(), strides = tensor.strides().vec(),
                   receive = std::move(receive)](const at::Tensor& gradient) {
    const Unobserved unobserved;
    receive(gradient.layout() == at::kStrided ? gradient.contiguous().as_strided(sizes, strides)
                                              : gradient);
  });
}

OnAccumulate::OnAccumulate(const at::Tensor& parameter, std::function<void()> notify)
    : accumulator_(torch::autograd::impl::gradient_edge(parameter).function) {
  if (accumulator_)
    key_ = accumulator_->add_post_hook(std::make_unique<AfterNode>(std::move(notify)));
}

OnAccumulate::~OnAccumulate() {
  if (accumulator_) accumulator_->del_post_hook(key_);
}

void at_end_of_backward(std::function<void()> finish) {
  torch::autograd::Engine::get_default_engine().queue_callback(std::move(finish));
}

}  // namespace tensortap
