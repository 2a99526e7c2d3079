#pragma once

#include <tensortap/torch.hpp>
#include <tensortap/trial.hpp>

#include "support.hpp"

namespace tensortap {

namespace nn = torch::nn;

/// A hook that saves everything whole at every step, and ways to check what it saved.
class TorchTest : public InTemporaryDirectory {
 protected:
  TorchTest() { torch::manual_seed(1); }

  /// One training step around `forward`, which returns the loss.
  void train_step(const std::function<at::Tensor()>& forward) {
    const auto step = hook.step(Mode::train);
    const at::Tensor loss = forward();
    hook.record_loss(loss);
    loss.backward();
  }

  Trial trial() {
    hook.flush();
    return Trial(dir);
  }

  std::vector<std::string> names(const std::string& collection) {
    return trial().tensor_names({.collection = collection});
  }

  at::Tensor saved(const std::string& name, int64_t step = 0) {
    const Array array = trial().tensor(name).value(step);
    return torch::tensor(to_doubles(array.view()), torch::kDouble).view(array.shape);
  }

  void expect_saved(const std::string& name, const at::Tensor& expected, int64_t step = 0) {
    const at::Tensor actual = saved(name, step);
    ASSERT_EQ(actual.sizes(), expected.sizes()) << name;
    EXPECT_TRUE(torch::allclose(actual, expected.to(torch::kDouble), 1e-5, 1e-6)) << name << '\n'
                                                                                  << actual << '\n'
                                                                                  << expected;
  }

  void TearDown() override {
    hook.close();
    if (!exists(dir)) return;
    for (const Note& note : Trial(dir).notes()) EXPECT_NE(note.kind, Note::Kind::gap) << note.text;
  }

  TorchHook hook{dir,
                 {.save_config = {.save_interval = 1},
                  .include_collections = {"all", "activation_gradients"}}};
};

}  // namespace tensortap
