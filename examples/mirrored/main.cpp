// Data-parallel training in one process, in the style of TensorFlow's MirroredStrategy.
// Each replica has a device, a thread and a hook of its own, and is one worker of the trial.

#include <barrier>
#include <deque>
#include <future>

#include <tensortap/capture_plan.hpp>
#include <tensortap/torch.hpp>

#include "dataset.hpp"
#include "options.hpp"

namespace {

using tensortap::Mode;

struct Net : torch::nn::Module {
  torch::nn::Conv2d conv = register_module("conv", torch::nn::Conv2d(1, 32, 3));
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(32 * 13 * 13, 64));
  torch::nn::Linear logits = register_module("logits", torch::nn::Linear(64, digit_classes));

  torch::Tensor forward(const torch::Tensor& images) {
    const torch::Tensor features = torch::max_pool2d(torch::relu(conv(images.unsqueeze(1))), 2);
    return logits(torch::relu(hidden(features.flatten(1))));
  }
};

struct Replica {
  Replica(const DigitSets& digits, torch::Device device, const tensortap::HookConfig& config)
      : train(digits.train, device), test(digits.test, device), hook(config) {
    model.to(device);
    hook.register_module(model);
    hook.wrap_optimizer(optimizer);
  }

  Dataset train;
  Dataset test;
  Net model;
  torch::optim::Adam optimizer{model.parameters()};
  tensortap::TorchHook hook;
};

class Mirrored {
 public:
  Mirrored(const Options& options, const DigitSets& digits,
           const std::vector<torch::Device>& devices)
      : options_(options), meeting_(std::ssize(devices)) {
    for (const torch::Device& device : devices) {
      tensortap::HookConfig config = options.hook;
      config.set_rank(static_cast<int>(replicas_.size()), static_cast<int>(devices.size()));
      torch::manual_seed(replicas_.size());
      replicas_.emplace_back(digits, device, config);
    }
    broadcast_weights();
    torch::manual_seed(0);
  }

  void train() {
    const torch::Tensor batches =
        torch::randint(replicas_[0].train.size(), {options_.steps, whole_batch()});
    const double loss = on_each_replica([&](Replica& replica, size_t rank) {
      torch::Tensor loss;
      for (const torch::Tensor& batch : batches.unbind()) {
        const torch::Tensor rows = batch.chunk(std::ssize(replicas_))[rank];
        const auto step = replica.hook.step(Mode::train);
        replica.optimizer.zero_grad();
        loss = torch::cross_entropy_loss(replica.model.forward(replica.train.images.index({rows})),
                                         replica.train.labels.index({rows}));
        replica.hook.record_loss(loss);
        loss.backward();
        average_gradients(replica);
        replica.hook.record_gradients();
        replica.optimizer.step();
      }
      return loss.item<double>();
    });
    fmt::print("loss at the last step: {:.4f}\n", loss / static_cast<double>(replicas_.size()));
  }

  void evaluate() {
    const double correct = on_test_batches(
        Mode::eval, [](Replica& replica, const torch::Tensor& logits, const torch::Tensor& labels) {
          replica.hook.record_loss(torch::cross_entropy_loss(logits, labels));
          return logits.argmax(1).eq(labels).sum();
        });
    const double accuracy = correct / static_cast<double>(replicas_[0].test.size());
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    replicas_[0].hook.save_scalar("accuracy", accuracy, /*sm_metric=*/true,
                                  /*timestamp=*/now.count());
    fmt::print("accuracy on held-out digits: {:.1f}%\n", 100 * accuracy);
  }

  void predict() {
    const double sure = on_test_batches(
        Mode::predict,
        [](Replica& replica, const torch::Tensor& logits, const torch::Tensor& /*labels*/) {
          replica.hook.record_output(logits);
          return logits.softmax(1).gt(0.9).sum();
        });
    fmt::print("predictions over 90% sure: {}\n", sure);
  }

  bool finish() {
    return std::ranges::count_if(replicas_,
                                 [](Replica& replica) { return !replica.hook.close(); }) == 0;
  }

 private:
  int64_t whole_batch() const { return options_.batch_size * std::ssize(replicas_); }

  void broadcast_weights() {
    const torch::NoGradGuard no_gradients;
    const std::vector<torch::Tensor> source = replicas_[0].model.parameters();
    for (Replica& replica : replicas_) {
      for (size_t i = 0; i < source.size(); ++i) replica.model.parameters()[i].copy_(source[i]);
    }
  }

  /// Every replica adds the same numbers in the same order, so all get the same bits.
  void average_gradients(Replica& own) {
    const torch::NoGradGuard no_gradients;
    const std::vector<torch::Tensor> parameters = own.model.parameters();
    std::vector<torch::Tensor> sums(parameters.size());
    std::ranges::transform(parameters, sums.begin(), [](const torch::Tensor& each) {
      return torch::zeros_like(each.grad());
    });
    meeting_.arrive_and_wait();
    for (Replica& other : replicas_) {
      const std::vector<torch::Tensor> theirs = other.model.parameters();
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += theirs[i].grad().to(sums[i].device());
    }
    meeting_.arrive_and_wait();
    for (size_t i = 0; i < sums.size(); ++i)
      parameters[i].mutable_grad() = sums[i] / std::ssize(replicas_);
  }

  /// Runs `work` on every replica's own thread, and adds up the results.
  double on_each_replica(const std::function<double(Replica&, size_t)>& work) {
    std::vector<std::future<double>> results(replicas_.size());
    for (size_t rank = 0; rank < results.size(); ++rank) {
      results[rank] = std::async(std::launch::async, [&, rank] {
        try {
          return work(replicas_[rank], rank);
        } catch (...) {
          meeting_.arrive_and_drop();  // Or the others would wait for ever.
          throw;
        }
      });
    }
    double total = 0;
    for (std::future<double>& result : results) total += result.get();
    return total;
  }

  /// Shares out the held-out digits, and adds up what `count` makes of logits and labels.
  double on_test_batches(Mode mode, const auto& count) {
    return on_each_replica([&](Replica& replica, size_t rank) {
      const torch::NoGradGuard no_gradients;
      torch::Tensor total = torch::zeros({}, replica.test.labels.options());
      for (const torch::Tensor& batch : torch::arange(replica.test.size()).split(whole_batch())) {
        const torch::Tensor rows = batch.tensor_split(std::ssize(replicas_))[rank];
        const auto step = replica.hook.step(mode);
        if (rows.numel() == 0) continue;
        total += count(replica, replica.model.forward(replica.test.images.index({rows})),
                       replica.test.labels.index({rows}));
      }
      return total.item<double>();
    });
  }

  const Options& options_;
  std::deque<Replica> replicas_;
  std::barrier<> meeting_;
};

std::vector<torch::Device> devices_for(int replicas) {
  const int gpus = static_cast<uint8_t>(torch::cuda::device_count());
  std::vector<torch::Device> devices(replicas > 0 ? replicas : gpus > 0 ? gpus : 2, torch::kCPU);
  for (size_t i = 0; gpus > 0 && i < devices.size(); ++i)
    devices[i] = {torch::kCUDA, static_cast<c10::DeviceIndex>(i % gpus)};
  return devices;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options) return 0;
    const tensortap::CapturePlan checked(options->hook);  // Before any replica has made a folder.
    const std::vector<torch::Device> devices = devices_for(options->replicas);
    torch::set_num_threads(
        std::max(1, torch::get_num_threads() / static_cast<int>(devices.size())));
    Mirrored strategy(*options, options->data.empty() ? load_sample() : load_idx(options->data),
                      devices);
    for (const std::string& phase : options->phases) {
      if (phase == "train") strategy.train();
      if (phase == "eval") strategy.evaluate();
      if (phase == "predict") strategy.predict();
    }
    return strategy.finish() ? 0 : 1;
  } catch (const std::exception& error) {
    const std::string_view message = error.what();  // LibTorch's go on to a backtrace.
    tensortap::warn(message.substr(0, message.find('\n')));
    return 2;
  }
}
