// The training loops of torch_loops.py, written for LibTorch. Usage: adapter_loops LOOP DIR

#include <tensortap/torch.hpp>

namespace {

namespace nn = torch::nn;
using tensortap::Mode;
using torch::optim::SGD;

constexpr int steps = 3;

at::Tensor wave(at::IntArrayRef shape, double phase) {
  const auto count = static_cast<double>(c10::multiply_integers(shape));
  return (torch::arange(count) * 0.7 + phase).sin().view(shape) / 2;
}

struct Net : nn::Module {
  Net(const std::string& name, int inputs, int outputs)
      : nn::Module(name), fc1(inputs, 5), fc2(5, outputs) {
    register_module("fc1", fc1);
    register_module("fc2", fc2);
    const torch::NoGradGuard no_grad;
    double phase = 0;
    for (at::Tensor& parameter : parameters()) parameter.copy_(wave(parameter.sizes(), phase++));
  }
  at::Tensor forward(const at::Tensor& x) { return fc2(fc1(x).tanh()); }

  nn::Linear fc1, fc2;
};

class Loops {
 public:
  explicit Loops(const char* directory) : hook_(directory) { hook_.register_module(net_); }

  void plain() {
    hook_.wrap_optimizer(sgd_);
    for (int i = 0; i < steps; ++i) train_on(i);
  }

  void accumulation() {
    hook_.wrap_optimizer(sgd_);
    for (int i = 0; i < steps; ++i) {
      const auto step = hook_.step();
      sgd_.zero_grad();
      for (int part = 0; part < 2; ++part) {
        const at::Tensor share = loss_of(2 * i + part) / 2;
        hook_.record_loss(share);
        share.backward();
      }
      sgd_.step();
    }
  }

  void two_optimizers() {
    SGD first(net_.fc1->parameters(), 0.1);
    SGD second(net_.fc2->parameters(), 0.05);
    hook_.wrap_optimizer(first);
    hook_.wrap_optimizer(second);
    for (int i = 0; i < steps; ++i) {
      const auto step = hook_.step();
      net_.zero_grad();
      recorded(loss_of(i)).backward();
      first.step();
      second.step();
    }
  }

  void gan() {
    Net critic("Critic", 2, 1);
    SGD critics(critic.parameters(), 0.05);
    hook_.register_module(critic);
    hook_.wrap_optimizer(sgd_);
    hook_.wrap_optimizer(critics);
    for (int i = 0; i < steps; ++i) {
      {
        const auto step = hook_.step();
        critics.zero_grad();
        const at::Tensor fake = net_.forward(wave({8, 4}, i)).detach();
        recorded(critic.forward(fake).square().mean(), "critic_loss").backward();
        critics.step();
      }
      const auto step = hook_.step();
      sgd_.zero_grad();
      const at::Tensor score = critic.forward(net_.forward(wave({8, 4}, i)));
      recorded((score - 1).square().mean()).backward();
      sgd_.step();
    }
  }

  void scaler() {
    hook_.wrap_optimizer(sgd_);
    hook_.set_loss_scale(1024);
    for (int i = 0; i < steps; ++i) {
      const auto step = hook_.step();
      sgd_.zero_grad();
      (recorded(loss_of(i)) * 1024).backward();
      for (const at::Tensor& parameter : net_.parameters()) parameter.grad().div_(1024);
      sgd_.step();
    }
  }

  void closures() {
    torch::optim::LBFGS lbfgs(net_.parameters(),
                              torch::optim::LBFGSOptions(0.1).max_iter(2).max_eval(3));
    hook_.wrap_optimizer(lbfgs);
    for (int i = 0; i < steps; ++i) {
      const auto step = hook_.step();
      lbfgs.step([&] {
        lbfgs.zero_grad();
        const at::Tensor loss = recorded(loss_of(i));
        loss.backward();
        return loss;
      });
    }
  }

  void evaluation() {
    hook_.wrap_optimizer(sgd_);
    for (int i = 0; i < steps; ++i) {
      net_.train();
      train_on(i);
      net_.eval();
      const torch::NoGradGuard no_grad;
      const auto step = hook_.step(Mode::eval);
      recorded(loss_of(10));
    }
  }

  void exception() {
    plain();
    const auto step = hook_.step();
    net_.forward(wave({8, 3}, 0));
  }

  void penalty() {
    hook_.wrap_optimizer(sgd_);
    for (int i = 0; i < steps; ++i) {
      const auto step = hook_.step();
      sgd_.zero_grad();
      const at::Tensor x = wave({8, 4}, i).requires_grad_();
      const at::Tensor y = net_.forward(x);
      const at::Tensor slope = torch::autograd::grad({y.sum()}, {x}, {}, true, true)[0];
      recorded(y.square().mean() + slope.square().mean()).backward();
      sgd_.step();
    }
  }

 private:
  at::Tensor loss_of(int batch) {
    return (net_.forward(wave({8, 4}, batch)) - wave({8, 2}, -batch)).square().mean();
  }
  at::Tensor recorded(const at::Tensor& loss, const std::string& name = "loss") {
    hook_.record_loss(loss, name);
    return loss;
  }
  void train_on(int batch) {
    const auto step = hook_.step();
    sgd_.zero_grad();
    recorded(loss_of(batch)).backward();
    sgd_.step();
  }

  Net net_{"Net", 4, 2};
  SGD sgd_{net_.parameters(), 0.1};
  tensortap::TorchHook hook_;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): one loop ends with an uncaught exception.
int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::map<std::string, void (Loops::*)()> loops{{"plain", &Loops::plain},
                                                       {"accumulation", &Loops::accumulation},
                                                       {"two_optimizers", &Loops::two_optimizers},
                                                       {"gan", &Loops::gan},
                                                       {"scaler", &Loops::scaler},
                                                       {"closures", &Loops::closures},
                                                       {"evaluation", &Loops::evaluation},
                                                       {"exception", &Loops::exception},
                                                       {"penalty", &Loops::penalty}};
  Loops run(argv[2]);
  (run.*loops.at(argv[1]))();
}
