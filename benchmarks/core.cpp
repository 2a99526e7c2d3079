// Times Stats and the C++ hook on one thread. The arguments are a scratch directory and a trial.

#include <fmt/format.h>

#include <cstdlib>

#include <tensortap/torch.hpp>

#include "plain_read.hpp"
#include "timing.hpp"

namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using tensortap::Mode;

/// The seconds that LibTorch needs for a group of numbers, each by the fastest of its calls.
double fastest_mix(const std::vector<std::vector<Work>>& choices) {
  double seconds = 0;
  for (const std::vector<Work>& calls : choices)
    seconds += std::ranges::min(time_in_turns(calls, 7));
  return seconds;
}

/// LibTorch's time for three growing sets: min, max, mean, std, l1 and l2; those with the count of
/// zeros and the least magnitude; and those with a position-sensitive checksum. It is let off
/// lightly: std comes from the sum of squares, and a finite sum stands for the counts of NaNs.
std::array<double, 3> libtorch_seconds(const at::Tensor& x) {
  const double six = fastest_mix(
      {{[&] { torch::aminmax(x); }, [&] { x.min(), x.max(); }, [&] { x.amin(), x.amax(); }},
       {[&] { x.sum(); }, [&] { x.mean(); }},
       {[&] { x.abs().sum(); }, [&] { x.norm(1); }},
       {[&] { x.dot(x); }, [&] { x.norm(2); }, [&] { x.square().sum(); }}});
  const at::Tensor magnitudes = x.abs();
  const double counts = fastest_mix(
      {{[&] { x.count_nonzero(); }, [&] { x.eq(0).sum(); }, [&] { magnitudes.sign().sum(); }},
       {[&] { magnitudes.min(); }, [&] { magnitudes.amin(); }}});
  const at::Tensor words = x.view(torch::kLong);
  const at::Tensor keys = torch::randint_like(words, int64_t{1} << 62);
  const double checksum = fastest_mix({{[&] { words.dot(keys); }, [&] { (words * keys).sum(); }}});
  return {six, six + counts, six + counts + checksum};
}

void stats_row(const std::string& label, const at::Tensor& x, bool against_libtorch) {
  const std::vector<double> seconds =
      time_in_turns({[&] { tensortap::compute_stats(tensortap::view_of(x), {.threads = 1}); },
                     [&] { plain_read(x.data_ptr(), x.nbytes()); }});
  fmt::print("{:<34}{:>8.1f}{:>12.0f}%", label, static_cast<double>(x.nbytes()) / seconds[0] / 1e9,
             100 * seconds[1] / seconds[0]);
  if (against_libtorch) {
    for (const double theirs : libtorch_seconds(x.flatten()))
      fmt::print("{:>11.1f}x", theirs / seconds[0]);
  }
  fmt::print("\n");
}

void time_stats() {
  fmt::print("{:<34}{:>8}{:>13}{:>12}{:>12}{:>12}\n", "Stats; speed over LibTorch's for:", "GB/s",
             "of a read", "six", "+ counts", "+ checksum");
  for (const auto& [name, dtype] :
       {std::pair{"float32", torch::kFloat}, {"bfloat16", torch::kBFloat16}}) {
    const int64_t per_kib = 1024 / static_cast<int64_t>(elementSize(dtype));
    for (const int64_t kib : {4, 40, 400})
      stats_row(fmt::format("{}, {} KiB", name, kib), torch::randn({kib * per_kib}, dtype), true);
    stats_row(fmt::format("{}, 1 GiB", name), torch::randn({1024 * per_kib}, dtype).repeat({1024}),
              false);
  }
  const at::Tensor x = torch::randn({320, 320});
  stats_row("float32, ReLU outputs", x.relu(), true);
  stats_row("float32, sigmoid outputs", x.sigmoid(), true);
  stats_row("float32, half of it -inf", x.masked_fill(x > 0, -INFINITY), false);
  stats_row("float32, transposed", x.t(), false);
  for (const auto& [name, dtype] : {std::pair{"float64", torch::kDouble},
                                    {"float16", torch::kHalf},
                                    {"float8_e4m3fn", torch::kFloat8_e4m3fn},
                                    {"int8", torch::kChar},
                                    {"int64", torch::kLong}}) {
    stats_row(name, (x * 20).to(dtype), false);
  }
}

void time_idle_step(const fs::path& scratch) {
  nn::Sequential model(nn::Linear(784, 128), nn::ReLU(), nn::Linear(128, 10));
  torch::optim::SGD optimizer(model->parameters(), 0.01);
  tensortap::TorchHook hook(scratch / "idle", {.save_config = {.save_interval = int64_t{1} << 60}});
  hook.register_module(*model);
  hook.wrap_optimizer(optimizer);
  const at::Tensor loss = torch::ones({});
  const double seconds = time_in_turns({[&] {
    const auto step = hook.step(Mode::train);
    hook.record_loss(loss);
  }})[0];
  fmt::print("\nA step with nothing due: {:.2f} us\n", seconds * 1e6);
}

void training_row(const std::string& name, nn::Sequential model, const at::Tensor& x,
                  const fs::path& scratch) {
  torch::optim::SGD optimizer(model->parameters(), 1e-3);
  const at::Tensor labels = torch::randint(10, {x.size(0)});
  const auto train = [&](tensortap::TorchHook* hook) {
    std::optional<tensortap::StepScope> step;
    if (hook != nullptr) step.emplace(*hook, Mode::train);
    optimizer.zero_grad();
    const at::Tensor loss = torch::cross_entropy_loss(model->forward(x), labels);
    if (hook != nullptr) hook->record_loss(loss);
    loss.backward();
    optimizer.step();
  };
  tensortap::TorchHook health(scratch / name / "health");
  tensortap::TorchHook reduced(scratch / name / "reduced",
                               {.save_config = {.save_interval = 1},
                                .reduction_config = tensortap::ReductionConfig::from_names(
                                    {"min", "max", "mean", "std", "l1", "l2"}),
                                .include_collections = {"weights", "biases", "gradients"}});
  for (tensortap::TorchHook* hook : {&health, &reduced}) {
    hook->register_module(*model);
    hook->wrap_optimizer(optimizer);
  }
  const auto seconds = time_in_turns(
      {[&] { train(nullptr); }, [&] { train(&reduced); }, [&] { train(&health); }}, 101);
  fmt::print("{:<34}{:>8.0f}", name, seconds[0] * 1e6);
  for (const double hooked : {seconds[1], seconds[2]}) {
    fmt::print("{:>22}", fmt::format("{:+.0f} us, {:.3f}x", (hooked - seconds[0]) * 1e6,
                                     hooked / seconds[0]));
  }
  fmt::print("\n");
}

void time_training(const fs::path& scratch) {
  fmt::print("\n{:<34}{:>8}{:>22}{:>22}\n", "LibTorch step, batch 64", "us", "weights + gradients",
             "health");
  training_row("MLP", nn::Sequential(nn::Linear(784, 128), nn::ReLU(), nn::Linear(128, 10)),
               torch::rand({64, 784}), scratch);
  training_row("CNN",
               nn::Sequential(nn::Conv2d(1, 32, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                              nn::Linear(5408, 64), nn::ReLU(), nn::Linear(64, 10)),
               torch::rand({64, 1, 28, 28}), scratch);
}

void time_cli(const std::string& trial) {
  setenv("TRIAL", trial.c_str(), 1);
  const auto command = [](const char* line) {
    return [line] {
      // NOLINTNEXTLINE(bugprone-command-processor): the commands are the constants below.
      if (std::system(line) != 0) throw std::runtime_error(fmt::format("{} failed", line));
    };
  };
  const auto seconds = time_in_turns({command(R"(trial-analyze ls "$TRIAL" >/dev/null)"),
                                      command(R"(trial-analyze show "$TRIAL" loss >/dev/null)"),
                                      command(R"(trial-analyze "$TRIAL" >/dev/null)")});
  fmt::print("\ntrial-analyze on the demo's trial: ls {:.1f} ms, show {:.1f} ms, rules {:.1f} ms\n",
             seconds[0] * 1e3, seconds[1] * 1e3, seconds[2] * 1e3);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: bench_core SCRATCH_DIR TRIAL_DIR");
  torch::set_num_threads(1);
  torch::manual_seed(0);
  time_cli(argv[2]);
  time_idle_step(argv[1]);
  time_training(argv[1]);
  fmt::print("\n");
  time_stats();
  return 0;
} catch (const std::exception& error) {
  tensortap::warn(error.what());
  return 2;
}
