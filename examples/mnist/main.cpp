// Trains, evaluates and predicts under the hook. Every line that is there for the hook says `hook`.

#include <tensortap/torch.hpp>

#include "dataset.hpp"
#include "options.hpp"
#include "progress.hpp"

namespace {

using tensortap::Mode;

struct Net : torch::nn::Module {
  torch::nn::Flatten flatten = register_module("flatten", torch::nn::Flatten());
  torch::nn::Linear hidden =
      register_module("hidden", torch::nn::Linear(image_side* image_side, 128));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.2));
  torch::nn::Linear logits = register_module("logits", torch::nn::Linear(128, digit_classes));

  torch::Tensor forward(const torch::Tensor& images) {
    return logits(dropout(torch::relu(hidden(flatten(images)))));
  }
};

class Experiment {
 public:
  Experiment(const Options& options, const DigitSets& digits, torch::Device device)
      : options_(options),
        train_(digits.train, device),
        test_(digits.test, device),
        hook_(options.hook) {
    model_.to(device);
    hook_.register_module(model_);
    hook_.wrap_optimizer(optimizer_);
    if (std::ranges::count(options.hook.include_collections, "relu") > 0) {
      hook_.get_collection("relu")
          .add_module_tensors(model_.hidden, true, true)
          .include("^relu_output");
    }
  }

  void train() {
    model_.train();
    for (int epoch = 1; epoch <= options_.epochs; ++epoch) {
      const auto batches = torch::randperm(train_.size()).split(options_.batch_size);
      std::optional<Progress> progress(std::in_place, fmt::format("epoch {}", epoch),
                                       batches.size());
      double total_loss = 0;
      for (const torch::Tensor& rows : batches) {
        const torch::Tensor images = train_.images.index({rows});
        if (steps_trained_++ == options_.fault_step) inject_fault(images);

        const auto step = hook_.step(Mode::train);
        optimizer_.zero_grad();
        const torch::Tensor loss =
            torch::cross_entropy_loss(model_.forward(images), train_.labels.index({rows}));
        hook_.record_loss(loss);
        loss.backward();
        optimizer_.step();

        total_loss += loss.item<double>();
        progress->advance();
      }
      progress.reset();
      fmt::print("epoch {}: loss {:.4f}\n", epoch,
                 total_loss / static_cast<double>(batches.size()));
    }
  }

  void evaluate() {
    model_.eval();
    const torch::NoGradGuard no_gradients;
    double correct = 0;
    for (const torch::Tensor& rows : torch::arange(test_.size()).split(options_.batch_size)) {
      const auto step = hook_.step(Mode::eval);
      const torch::Tensor labels = test_.labels.index({rows});
      const torch::Tensor logits = model_.forward(test_.images.index({rows}));
      hook_.record_loss(torch::cross_entropy_loss(logits, labels));
      correct += logits.argmax(1).eq(labels).sum().item<double>();
    }
    const double accuracy = correct / static_cast<double>(test_.size());
    hook_.save_scalar("accuracy", accuracy);
    fmt::print("accuracy on {} held-out digits: {:.1f}%\n", test_.size(), 100 * accuracy);
  }

  void predict() {
    model_.eval();
    const torch::NoGradGuard no_gradients;
    std::vector<torch::Tensor> predictions;
    for (const torch::Tensor& images : test_.images.split(options_.batch_size)) {
      const auto step = hook_.step(Mode::predict);
      const torch::Tensor logits = model_.forward(images);
      hook_.record_output(logits);
      predictions.push_back(logits.argmax(1));
    }
    const torch::Tensor counts = torch::cat(predictions).bincount({}, digit_classes);
    fmt::print("predictions by digit:");
    for (const torch::Tensor& count : counts.unbind()) fmt::print(" {}", count.item<int64_t>());
    fmt::print("\n");
  }

  bool finish() { return hook_.close(); }

 private:
  void inject_fault(const torch::Tensor& images) {
    const torch::NoGradGuard no_gradients;
    if (options_.fault == "bad-pixel") images[0][14][14] = INFINITY;
    if (options_.fault == "dead-relu") model_.hidden->bias.fill_(-1000);
  }

  const Options& options_;
  Dataset train_;
  Dataset test_;
  Net model_;
  torch::optim::RMSprop optimizer_{model_.parameters(),
                                   torch::optim::RMSpropOptions(options_.learning_rate).alpha(0.9)};
  tensortap::TorchHook hook_;
  int64_t steps_trained_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options) return 0;
    torch::manual_seed(options->seed);
    const torch::Device device = usable_device(options->device);
    Experiment experiment(*options, options->data.empty() ? load_sample() : load_idx(options->data),
                          device);
    for (const std::string& phase : options->phases) {
      if (phase == "train") experiment.train();
      if (phase == "eval") experiment.evaluate();
      if (phase == "predict") experiment.predict();
    }
    return experiment.finish() ? 0 : 1;
  } catch (const std::exception& error) {
    const std::string_view message = error.what();  // LibTorch's go on to a backtrace.
    tensortap::warn(message.substr(0, message.find('\n')));
    return 2;
  }
}
