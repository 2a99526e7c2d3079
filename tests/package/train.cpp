// The README's loop. It is built without NDEBUG, as a debug build of a user's program would be.

#include <iostream>

#include <tensortap/torch.hpp>

int main() try {
  torch::nn::Sequential model(torch::nn::Linear(4, 3), torch::nn::LogSoftmax(1));
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  const std::vector<torch::data::Example<>> batches(40,
                                                    {torch::randn({8, 4}), torch::randint(3, {8})});

  tensortap::TorchHook hook("runs/mnist");
  hook.register_module(*model);
  hook.wrap_optimizer(optimizer);
  for (const auto& batch : batches) {
    auto step = hook.step(tensortap::Mode::train);  // The step ends with this scope.
    optimizer.zero_grad();
    auto loss = torch::nll_loss(model->forward(batch.data), batch.target);
    hook.record_loss(loss);
    loss.backward();
    optimizer.step();
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
