#pragma once

#include <torch/torch.h>

#include <tensortap/hook.hpp>

namespace tensortap {

/// A view of a dense tensor on the host or, with the current stream, on a GPU that has our kernels.
/// It is valid while the tensor lives unchanged.
/// Throws Error for any other kind of tensor.
TensorView view_of(const at::Tensor& tensor);

/// The hook for a LibTorch training loop. The model's `forward()` needs no edits.
///
/// A step is the scope of `step(mode)`, and sees the operators that run on the scope's thread.
/// Registered modules and optimizers must be alive during every step.
class TorchHook : public Hook {
 public:
  explicit TorchHook(const std::filesystem::path& out_dir, HookConfig config = {});
  explicit TorchHook(const HookConfig& config);

  /// Captures the module's parameters, gradients, buffers and layers. Call it once for each model.
  void register_module(torch::nn::Module& module);
  /// Captures the optimizer's learning rates and state. Until `set_mode`, the mode becomes TRAIN.
  void wrap_optimizer(torch::optim::Optimizer& optimizer);

  /// Saves the loss. Call it inside a step and before `backward()`. Throws Error outside a step.
  void record_loss(const at::Tensor& loss, const std::string& name = "loss");
  /// Says that this is the model's output. It is needed only where no loss operator of LibTorch's
  /// consumes the output, as when predicting.
  void record_output(const at::Tensor& output);
  /// Takes the gradients again as they are now, for a loop that averages them across replicas
  /// itself, after `backward()`.
  void record_gradients();
  /// Treats `tensor` as the output of a layer called `name`, and returns it.
  at::Tensor tap(const std::string& name, const at::Tensor& tensor);

  using Hook::save_scalar;
  using Hook::save_tensor;
  using Hook::set_loss_scale;
  /// The same for a tensor of one element.
  void save_scalar(const std::string& name, const at::Tensor& value, bool sm_metric = false,
                   std::optional<double> timestamp = {});
  void set_loss_scale(const at::Tensor& scale);
  /// The same for a tensor on any device.
  void save_tensor(const std::string& name, const at::Tensor& tensor,
                   const std::vector<std::string>& collections = {"default"});

 private:
  class TorchAdapter;
  std::shared_ptr<TorchAdapter> adapter_;
};

}  // namespace tensortap
