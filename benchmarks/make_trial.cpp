// Writes the `health` trial of a healthy 50-layer run, with 300 tensors at each step.

#include <fmt/format.h>

#include <cmath>
#include <random>

#include <tensortap/naming.hpp>
#include <tensortap/port.hpp>

namespace {

using namespace tensortap;

std::vector<TensorInfo> model_tensors() {
  std::vector<TensorInfo> parameters;
  std::vector<TensorInfo> outputs;
  for (int layer = 0; layer < 50; ++layer) {
    for (const char* kind : {"weight", "bias"})
      parameters.push_back(parameter_info("Net", fmt::format("fc{}.{}", layer, kind)));
    if (layer > 0)
      outputs.push_back(layer_info(fmt::format("fc{}", layer), Role::layer_output, 0,
                                   layer % 2 == 0 ? "ReLU" : "Linear"));
  }
  std::vector<TensorInfo> all = parameters;
  all.insert(all.end(), outputs.begin(), outputs.end());
  std::transform(outputs.rbegin(), outputs.rend(), std::back_inserter(all), gradient_info);
  std::ranges::transform(parameters, std::back_inserter(all), gradient_info);
  return all;
}

void write_worker(const char* directory, int steps, HookConfig config) {
  std::mt19937 random(
      1);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed): replicas agree.
  std::vector<float> noise(1 << 20);
  std::ranges::generate(noise, [&] { return std::normal_distribution<float>(0, 0.1F)(random); });
  Hook hook(directory, std::move(config));
  hook.port().start();
  std::vector<TensorId> ids;
  for (const TensorInfo& info : model_tensors()) ids.push_back(hook.port().declare(info));
  const Shape shape{8, 8};
  const double rate = 0.01;
  for (int n = 0; n < steps; ++n) {
    const auto step = hook.step(Mode::train);
    for (const TensorId id : ids)
      hook.port().record(id, {&noise[random() % (noise.size() - 64)], DType::float32, shape});
    const double loss = (1 + noise[n % noise.size()]) * (0.2 + 2 * std::exp(-5.0 * n / steps));
    hook.port().record(hook.port().declare({"loss", Role::loss}), {&loss, DType::float64});
    hook.port().record(hook.port().declare(learning_rate_info(0, 0)), {&rate, DType::float64});
    hook.port().model_called({});
    hook.port().update_ended(0, Update::applied);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw Error("usage: bench_make_trial DIR STEPS WORKERS");
  const int workers = std::stoi(argv[3]);
  for (int rank = 0; rank < workers; ++rank) {
    HookConfig config;
    config.set_rank(rank, workers);
    write_worker(argv[1], std::stoi(argv[2]), config);
  }
  return 0;
} catch (const std::exception& error) {
  warn(error.what());
  return 2;
}
