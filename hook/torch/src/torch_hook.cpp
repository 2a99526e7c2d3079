#include <tensortap/torch.hpp>

#include "step_capture.hpp"
#include "tensors.hpp"

namespace tensortap {

struct TorchHook::Adapter {
  ModelIndex models;
  Optimizers optimizers;
  LayerIds layer_ids;
  /// There during a step at which something is due.
  std::shared_ptr<StepCapture> capture;
};

TorchHook::TorchHook(const std::filesystem::path& out_dir, HookConfig config)
    : Hook(out_dir, std::move(config)), adapter_(std::make_unique<Adapter>()) {}

TorchHook::TorchHook(HookConfig config)
    : Hook(std::move(config)), adapter_(std::make_unique<Adapter>()) {}

TorchHook::~TorchHook() = default;

void TorchHook::register_module(torch::nn::Module& module) {
  if (in_step()) throw Error("register_module must be called between steps");
  adapter_->models.add(module);
}

void TorchHook::wrap_optimizer(torch::optim::Optimizer& optimizer) {
  adapter_->optimizers.add(optimizer);
  imply_mode(Mode::train);
}

void TorchHook::record_loss(const at::Tensor& loss, const std::string& name) {
  require_step("record_loss");
  if (adapter_->capture) guard(name, [&] { adapter_->capture->record_loss(loss, name); });
}

void TorchHook::record_output(const at::Tensor& output) {
  require_step("record_output");
  if (adapter_->models.models() == 0) throw Error("record_output needs a registered module");
  if (adapter_->capture)
    guard("the model's output", [&] { adapter_->capture->record_output(output); });
}

void TorchHook::record_gradients() {
  require_step("record_gradients");
  if (adapter_->capture) guard("the gradients", [&] { adapter_->capture->record_gradients(); });
}

at::Tensor TorchHook::tap(const std::string& name, const at::Tensor& tensor) {
  if (adapter_->capture) guard(name, [&] { adapter_->capture->tap(name, tensor); });
  return tensor;
}

void TorchHook::save_scalar(const std::string& name, const at::Tensor& value, bool sm_metric,
                            std::optional<double> timestamp) {
  save_scalar(name, view_of(viewable(value)), sm_metric, timestamp);
}

void TorchHook::set_loss_scale(const at::Tensor& scale) {
  set_loss_scale(view_of(viewable(scale)));
}

void TorchHook::save_tensor(const std::string& name, const at::Tensor& tensor,
                            const std::vector<std::string>& collections) {
  save_tensor(name, view_of(viewable(tensor)), collections);
}

void TorchHook::resolve_modules(Collection& collection) {
  for (const ModuleSelection& selection : std::exchange(collection.modules, {})) {
    adapter_->models.include(collection, selection);
  }
}

void TorchHook::step_began() {
  Adapter& adapter = *adapter_;
  adapter.models.refresh(*this);
  adapter.capture =
      std::make_shared<StepCapture>(*this, adapter.models, adapter.optimizers, adapter.layer_ids);
  adapter.capture->begin();
}

void TorchHook::step_ending() {
  if (adapter_->capture)
    guard("the model", [&] { std::exchange(adapter_->capture, {})->finish(); });
  drop_dead_listeners();
}

}  // namespace tensortap
