// Checks the kernels, or the LibTorch adapter, on a GPU if there is one and otherwise on the CPU.
// It uses no test framework, so that a host with nothing but LibTorch can build it.

#include <iostream>

#include <tensortap/gpu.hpp>
#include <tensortap/torch.hpp>
#include <tensortap/trial.hpp>

namespace {

using namespace tensortap;

void require(bool holds, const std::string& what) {
  if (!holds) throw Error("wrong: " + what);
}

void compare_with_cpu(const Stats& actual, const at::Tensor& tensor) {
  const Stats expected = compute_stats(view_of(tensor.cpu().contiguous()));
  const std::string what = c10::str(tensor.toString(), tensor.sizes(), tensor.strides(), " ");
  require(actual.checksum == expected.checksum, what + "checksum");
  for (int number = 0; number < statistic_count; ++number) {
    const auto statistic = static_cast<Statistic>(number);
    const double wanted = expected.finite(statistic);
    const double got = actual.finite(statistic);
    double scale = std::abs(wanted);
    if (statistic == Statistic::sum) scale = expected.l1;
    if (statistic == Statistic::mean) scale = expected.finite(Statistic::abs_mean);
    require(std::isnan(wanted) ? std::isnan(got) : std::abs(got - wanted) <= 1e-5 * scale,
            what + std::string(to_string(statistic)));
  }
}

void check_kernels(torch::Device device) {
  const at::Tensor noise = torch::randn({600, 701}, device);
  std::vector<at::Tensor> tensors{noise * 1e30,       noise * 1e-30,
                                  noise * 1e-2 + 1e4, noise.relu(),
                                  noise.log(),        noise.masked_fill(noise > 0, -INFINITY)};
  for (const auto dtype : {at::kDouble, at::kFloat, at::kHalf, at::kBFloat16, at::kFloat8_e4m3fn,
                           at::kFloat8_e5m2, at::kChar, at::kShort, at::kInt, at::kLong, at::kByte,
                           at::kBool, at::kComplexFloat, at::kComplexDouble}) {
    const at::Tensor all = (noise * 20).to(dtype);
    tensors.insert(tensors.end(), {all, all.t(), all.flatten().slice(0, 1, 70002), all[0][0],
                                   all.slice(0, 0, 0), all[1].expand({9, 701})});
  }
  std::vector<TensorView> views(tensors.size());
  std::ranges::transform(tensors, views.begin(), view_of);
  require(views[0].on_gpu() == device.is_cuda(), "the kernels are not in use");
  for (size_t i = 0; i < tensors.size(); ++i) {
    compare_with_cpu(compute_stats(views[i]), tensors[i]);
    require(Array::copy_of(views[i]).bytes == Array::copy_of(view_of(tensors[i].cpu())).bytes,
            "a copy");
  }
  if (!device.is_cuda()) return;
  const std::vector<StatsOptions> options(views.size());
  const std::vector<PendingStats> first = launch_stats(views, options);
  const std::vector<PendingStats> again = launch_stats(views, options);
  for (size_t i = 0; i < tensors.size(); ++i) {
    compare_with_cpu(first[i].get(), tensors[i]);
    require(first[i].get().sum == again[i].get().sum &&
                first[i].get().deviation == again[i].get().deviation,
            "a repeat");
  }
}

void check_adapter(torch::Device device, const std::filesystem::path& dir) {
  torch::nn::Sequential model(torch::nn::Linear(300, 700),
                              torch::nn::ReLU(torch::nn::ReLUOptions(true)),
                              torch::nn::Linear(700, 5));
  model->to(device);
  torch::optim::Adam optimizer(model->parameters());
  const at::Tensor weight = model->parameters()[0];
  {
    const TorchHook unused(dir);
  }
  require(!exists(dir), "an unused hook left its directory");
  TorchHook hook(dir, {.save_config = {.save_interval = 1}, .save_all = true});
  hook.register_module(*model);
  hook.wrap_optimizer(optimizer);
  std::vector<std::map<std::string, at::Tensor>> copies(4);
  for (auto& copy : copies) {
    const at::Tensor x = torch::randn({64, 300}, device);
    copy = {{"Sequential_0.weight", weight.detach().clone()},
            {"Sequential_input_0", x},
            {"0_output_0", model[0]->as<torch::nn::Linear>()->forward(x).detach()}};
    const auto step = hook.step();
    optimizer.zero_grad();
    const at::Tensor loss = model->forward(x).square().mean();
    hook.record_loss(loss);
    hook.set_loss_scale(torch::full({}, 4096.0F, device));
    (loss * 4096).backward();
    copy.insert({{"loss", loss.detach()}, {"gradient/Sequential_0.weight", weight.grad() / 4096}});
    optimizer.step();
  }
  require(hook.close(), "the trial has a gap");
  const Trial trial(dir);
  for (size_t step = 0; step < copies.size(); ++step) {
    for (const auto& [name, copy] : copies[step]) {
      require(trial.tensor(name).value(static_cast<int64_t>(step)).bytes ==
                  Array::copy_of(view_of(copy.cpu())).bytes,
              name);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string check = argc == 3 ? argv[1] : "";
  if (check != "kernels" && check != "adapter")
    throw Error("usage: gpu_check kernels|adapter NEW_DIRECTORY");
  torch::manual_seed(0);
  const torch::Device device =
      torch::cuda::is_available() ? torch::Device(torch::kCUDA, 0) : torch::kCPU;
  if (check == "kernels") check_kernels(device);
  if (check == "adapter") check_adapter(device, argv[2]);
  std::cout << check << " passed on " << device << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
