// Callbacks from the autograd engine. They run on its threads, and must not throw.
#pragma once

#include <torch/csrc/autograd/function.h>

#include <functional>

namespace tensortap {

/// Calls `receive` with the gradient of `tensor` as it is now, whatever is later done to it in
/// place. The callback lives as long as the graph. `torch::autograd::grad` does not call it.
void on_gradient(const at::Tensor& tensor, std::function<void(const at::Tensor&)> receive);

/// While this lives, calls `notify` whenever a backward pass has added to a parameter's `.grad`.
class OnAccumulate {
 public:
  OnAccumulate(const at::Tensor& parameter, std::function<void()> notify);
  ~OnAccumulate();
  OnAccumulate(const OnAccumulate&) = delete;
  OnAccumulate& operator=(const OnAccumulate&) = delete;

 private:
  decltype(torch::autograd::Edge::function) accumulator_;
  uintptr_t key_ = 0;
};

/// From inside a backward pass, has `finish` called just before that pass returns.
void at_end_of_backward(std::function<void()> finish);

}  // namespace tensortap
