#include <tensortap/torch.hpp>

#include "step_events.hpp"
#include "tensors.hpp"

namespace tensortap {

class TorchHook::TorchAdapter : public Adapter {
 public:
  explicit TorchAdapter(Port& port) : port_(port) {}

  void resolve_modules(Collection& collection) override {
    for (const ModuleSelection& selection : std::exchange(collection.modules, {}))
      models.include(collection, selection);
  }

  void step_began(const Answer& answer) override {
    failure_ = {};
    // Most steps of a sparse schedule save the loss alone, which needs no look at the models.
    if (!(answer.due & ~Roles{Role::loss, Role::metric}).empty() || models.tensors().empty())
      optimizers.assign_parameters(port_, models, models.refresh(port_));
    events = std::make_shared<StepEvents>(port_, models, optimizers, answer);
    events->begin();
  }

  void step_ending(const Answer& answer) override {
    if (const std::shared_ptr<StepEvents> ending = std::exchange(events, {})) {
      ending->describe_failure(failure_);
      port_.guard("the model", [&] { ending->finish(answer); });
    }
    drop_dead_listeners();
  }

  void add_failed_layer(Fact& exception) const override {
    if (events) return events->describe_failure(exception);
    exception.subject = failure_.subject;
    exception.values.insert(failure_.values.begin(), failure_.values.end());
  }

  ModelIndex models;
  WrappedOptimizers optimizers;
  /// There during a step at which something is due.
  std::shared_ptr<StepEvents> events;

 private:
  Port& port_;
  /// The layer that threw in the last step, if one did.
  Fact failure_;
};

TorchHook::TorchHook(const std::filesystem::path& out_dir, HookConfig config)
    : Hook(out_dir, std::move(config)), adapter_(std::make_shared<TorchAdapter>(port())) {
  port().attach(adapter_);
}

TorchHook::TorchHook(const HookConfig& config) : TorchHook(config.out_dir, config) {}

void TorchHook::register_module(torch::nn::Module& module) {
  if (port().in_scope()) throw Error("register_module must be called between steps");
  adapter_->models.add(module);
}

void TorchHook::wrap_optimizer(torch::optim::Optimizer& optimizer) {
  if (adapter_->optimizers.add(optimizer)) port().add_optimizer();
}

void TorchHook::record_loss(const at::Tensor& loss, const std::string& name) {
  if (port().in_scope("record_loss") && adapter_->events)
    port().guard(name, [&] { adapter_->events->record_loss(loss, name); });
}

void TorchHook::record_output(const at::Tensor& output) {
  const bool in_step = port().in_scope("record_output");
  if (adapter_->models.models() == 0) throw Error("record_output needs a registered module");
  if (in_step && adapter_->events)
    port().guard("the model's output", [&] { adapter_->events->record_output(output); });
}

void TorchHook::record_gradients() {
  if (port().in_scope("record_gradients") && adapter_->events)
    port().guard("the gradients", [&] { adapter_->events->record_gradients_again(); });
}

at::Tensor TorchHook::tap(const std::string& name, const at::Tensor& tensor) {
  if (adapter_->events) port().guard(name, [&] { adapter_->events->tap(name, tensor); });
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

}  // namespace tensortap
