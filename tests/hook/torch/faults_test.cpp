// The faults whose evidence the LibTorch adapter has to gather. tests/faults has the full list.

#include <tensortap/analysis.hpp>

#include "fixture.hpp"

namespace tensortap {
namespace {

class Faults : public InTemporaryDirectory {
 protected:
  struct Net : nn::Module {
    nn::Linear hidden = register_module("hidden", nn::Linear(8, 32));
    nn::Linear out = register_module("out", nn::Linear(32, 8));
  };

  /// Trains, and gives each cause as "rule tensor step".
  std::vector<std::string> causes() {
    torch::optim::SGD optimizer(trained.empty() ? net.parameters() : trained, 0.2);
    TorchHook hook(dir);
    hook.register_module(net);
    hook.wrap_optimizer(optimizer);
    for (int i = 0; i < 60; ++i) {
      const at::Tensor x = torch::randn({64, 8});
      const auto step = hook.step(Mode::train);
      const at::Tensor scores = net.out(torch::relu(net.hidden(x)));
      const at::Tensor loss =
          nn::functional::cross_entropy(softmax ? scores.softmax(1) : scores, x.argmax(1));
      hook.record_loss(loss);
      if (clears) optimizer.zero_grad(/*set_to_none=*/i % 2 == 0);
      loss.backward();
      optimizer.step();
    }
    hook.close();
    std::vector<std::string> lines;
    for (const Finding& finding : analyze(Trial(dir)).findings) {
      if (finding.consequence) continue;
      lines.push_back(finding.rule + " " + finding.tensor + " " +
                      std::to_string(finding.step.mode_step()));
      message = finding.message;
    }
    return lines;
  }

  Net net = (torch::manual_seed(1), Net());
  std::vector<at::Tensor> trained;
  bool clears = true;
  bool softmax = false;
  std::string message;
};

TEST_F(Faults, AHealthyRunHasNone) { EXPECT_THAT(causes(), IsEmpty()); }

TEST_F(Faults, GradientsThatAreNeverCleared) {
  clears = false;
  EXPECT_THAT(causes(), ElementsAre("gradients_not_cleared gradient/Net_out.bias 1"));
}

TEST_F(Faults, SoftmaxBeforeCrossEntropy) {
  softmax = true;
  EXPECT_THAT(causes(), ElementsAre("softmax_before_loss Net_output_0 0"));
}

TEST_F(Faults, DeadRelus) {
  nn::init::constant_(net.hidden->bias, -10);
  EXPECT_THAT(causes(), ElementsAre("dead_relu relu_output_0 0"));
}

TEST_F(Faults, AParameterThatNoOptimizerHas) {
  trained = net.out->parameters();
  EXPECT_THAT(causes(), ElementsAre("unchanged_tensor Net_hidden.weight 0"));
  EXPECT_THAT(message, HasSubstr("no optimizer"));
}

}  // namespace
}  // namespace tensortap
