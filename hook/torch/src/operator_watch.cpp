#include "operator_watch.hpp"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/graph_task.h>

namespace tensortap {
namespace {

struct ThreadWatch {
  std::vector<std::weak_ptr<OperatorListener>> listeners;
  std::optional<at::CallbackHandle> callback;
  /// The operator that the program called, while it runs.
  const at::RecordFunction* outermost = nullptr;
};
thread_local ThreadWatch watch;

using Tensors = c10::SmallVector<at::Tensor, 8>;

void collect(c10::ArrayRef<c10::IValue> values, Tensors& tensors) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
    if (value.isList()) collect(value.toListRef(), tensors);
  }
}

void tell_listeners(const auto& tell) {
  for (const std::weak_ptr<OperatorListener>& weak : watch.listeners) {
    if (const auto listener = weak.lock()) tell(*listener);
  }
}

bool in_backward() { return torch::autograd::get_current_graph_task_id() != -1; }

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
  if (watch.outermost != nullptr || !watch.callback) return nullptr;
  // LibTorch would otherwise box the arguments of every operator inside this one.
  at::disableCallback(*watch.callback);
  watch.outermost = &call;
  if (in_backward()) return nullptr;
  std::string_view name = call.name();
  name.remove_prefix(name.rfind(':') + 1);
  Tensors inputs;
  collect(c10::ArrayRef(call.inputs().data(), call.inputs().size()), inputs);
  tell_listeners([&](OperatorListener& listener) { listener.operator_starts(name, inputs); });
  return nullptr;
}

void on_end(const at::RecordFunction& call, at::ObserverContext* /*unused*/) {
  if (watch.outermost != &call) return;
  bool wanted = in_backward();
  if (!wanted) {
    Tensors outputs;
    collect(call.outputs(), outputs);
    tell_listeners([&](OperatorListener& listener) {
      listener.operator_ended(outputs);
      wanted |= !listener.has_seen_enough();
    });
  }
  watch.outermost = nullptr;
  if (wanted && watch.callback) at::reenableCallback(*watch.callback);
}

}  // namespace

void watch_operators(const std::shared_ptr<OperatorListener>& listener) {
  watch.listeners.push_back(listener);
  if (watch.callback) return at::reenableCallback(*watch.callback);
  watch.callback = at::addThreadLocalCallback(at::RecordFunctionCallback(on_start, on_end)
                                                  .needsInputs(true)
                                                  .needsOutputs(true)
                                                  .scopes({at::RecordScope::FUNCTION}));
}

void drop_dead_listeners() {
  std::erase_if(watch.listeners, [](const auto& listener) { return listener.expired(); });
  if (!watch.listeners.empty() || !watch.callback) return;
  at::removeCallback(*watch.callback);
  watch.callback.reset();
}

}  // namespace tensortap
