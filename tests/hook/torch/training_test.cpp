#include <tensortap/analysis.hpp>

#include "fixture.hpp"
#include "models.hpp"

namespace tensortap {
namespace {

namespace optim = torch::optim;

/// Trains on one batch, and returns every loss, parameter and buffer and the random state.
template <typename Model>
std::vector<at::Tensor> train(TorchHook* hook) {
  torch::manual_seed(2);
  Model model;
  if constexpr (requires { model.dropout; }) model.dropout = 0.2;
  optim::Adam optimizer(model.parameters(), 1e-2);
  if (hook != nullptr) {
    hook->register_module(model);
    hook->wrap_optimizer(optimizer);
  }
  const at::Tensor x = Model::input();
  const at::Tensor labels = torch::randint(3, {5});
  std::vector<at::Tensor> results;
  for (int i = 0; i < 40; ++i) {
    std::optional<StepScope> step;
    if (hook != nullptr) step.emplace(*hook, Mode::train);
    optimizer.zero_grad();
    results.push_back(torch::cross_entropy_loss(model.forward(x), labels));
    if (hook != nullptr) hook->record_loss(results.back());
    results.back().backward();
    optimizer.step();
  }
  std::ranges::copy(model.parameters(), std::back_inserter(results));
  std::ranges::copy(model.buffers(), std::back_inserter(results));
  results.push_back(torch::rand({4}));
  return results;
}

template <typename Model>
class EveryModel : public TorchTest {};
using Models = testing::Types<Residual, Recurrent, Attention, Encoder>;
TYPED_TEST_SUITE(EveryModel, Models);

TYPED_TEST(EveryModel, TrainsBitForBitTheSameUnderTheHookAndComesOutClean) {
  const std::vector<at::Tensor> plain = train<TypeParam>(nullptr);
  const std::vector<at::Tensor> hooked = train<TypeParam>(&this->hook);
  for (size_t i = 0; i < plain.size(); ++i) EXPECT_TRUE(plain[i].equal(hooked[i])) << i;
  const Analysis analysis = analyze(this->trial());
  for (const Finding& finding : analysis.findings)
    EXPECT_EQ(finding.severity, Severity::note) << finding.message;
  for (const char* rule : {"exploding_tensor", "vanishing_gradient", "loss_not_decreasing",
                           "all_zero", "unchanged_tensor", "gradients_not_cleared"}) {
    EXPECT_EQ(std::ranges::find(analysis.rules, rule, &RuleOutcome::name)->status,
              RuleStatus::passed)
        << rule;
  }
}

class Training : public TorchTest {
 protected:
  Training() { hook.register_module(*model); }

  nn::Sequential model{nn::Linear(2, 1)};
  at::Tensor weight = model->parameters()[0];
  at::Tensor x = torch::tensor({{1.0F, 2.0F}});
};

TEST_F(Training, WeightsAreThoseOfTheForwardPassAndGradientsAreTotalsBeforeClipping) {
  optim::SGD optimizer(model->parameters(), optim::SGDOptions(0.5).momentum(0.9));
  hook.wrap_optimizer(optimizer);
  {
    const auto step = hook.step();
    weight.data().fill_(3);
    for (const int micro_batch : {1, 10}) {
      const at::Tensor loss = model->forward(x * micro_batch).sum();
      hook.record_loss(loss);
      loss.backward();
    }
    nn::utils::clip_grad_value_(model->parameters(), 1);
    optimizer.param_groups()[0].options().set_lr(0.25);
    optimizer.step();
    optimizer.param_groups()[0].options().set_lr(0.125);
  }
  expect_saved("Sequential_0.weight", torch::tensor({{3, 3}}));
  expect_saved("gradient/Sequential_0.weight", torch::tensor({{11, 22}}));
  expect_saved("Sequential_input_0", torch::stack({x, x * 10}));
  expect_saved("optimizer/learning_rate", torch::tensor(0.25));
  expect_saved("optimizer/Sequential_0.weight/momentum_buffer", torch::tensor({{1, 1}}));
  const Step step = trial().step(0);
  EXPECT_EQ(step.mode, Mode::train);
  EXPECT_EQ(step.update, Update::applied);
  EXPECT_EQ(step.module_state, ModuleState::training);
}

TEST_F(Training, AdamsAndRmspropsStateIsSaved) {
  optim::Adam adam({weight});
  optim::RMSprop rmsprop({model->parameters()[1]});
  hook.wrap_optimizer(adam);
  hook.wrap_optimizer(rmsprop);
  {
    const auto step = hook.step();
    model->forward(x).sum().backward();
    adam.step();
    rmsprop.step();
  }
  expect_saved("optimizer/Sequential_0.weight/exp_avg", x * 0.1);
  expect_saved("optimizer/Sequential_0.weight/exp_avg_sq", x * x * 0.001);
  expect_saved("optimizer/Sequential_0.bias/square_avg", torch::tensor({0.01}));
  expect_saved("optimizer_1/learning_rate", torch::tensor(0.01));
}

TEST_F(Training, OptimizersAndWeightAveragingAreNoLayers) {
  optim::Adam adam(model->parameters(), optim::AdamOptions().weight_decay(0.1));
  optim::RMSprop rmsprop(model->parameters());
  const at::Tensor average = torch::zeros_like(weight);
  for (int i = 0; i < 2; ++i) {
    const auto step = hook.step(Mode::train);
    model->forward(x).sum().backward();
    adam.step();
    rmsprop.step();
    const torch::NoGradGuard no_gradients;
    average.lerp_(weight, 0.1);
    weight.sub_(weight.grad() * weight.norm());
  }
  EXPECT_THAT(names("layers"), ElementsAre("0_input_0", "0_output_0"));
  expect_saved("Sequential_input_0", x, 1);
}

TEST_F(Training, AClosuresFirstEvaluationIsTheOneRecorded) {
  optim::LBFGS optimizer(model->parameters());
  hook.wrap_optimizer(optimizer);
  const at::Tensor first = model->forward(x).detach();
  int evaluations = 0;
  {
    const auto step = hook.step();
    optimizer.step([&] {
      ++evaluations;
      optimizer.zero_grad();
      at::Tensor loss = model->forward(x).square().sum();
      hook.record_loss(loss);
      loss.backward();
      return loss;
    });
  }
  EXPECT_GT(evaluations, 1);
  expect_saved("0_output_0", first);
  expect_saved("loss", first.square().sum());
  expect_saved("gradient/Sequential_0.weight", 2 * first * x);
}

TEST_F(Training, TwoModelsHaveDistinctNamesAndTheGradientsOfTheirOwnUpdates) {
  nn::Sequential critic(nn::Linear(1, 1));
  optim::SGD generating(model->parameters(), 0.1);
  optim::SGD criticizing(critic->parameters(), 0.1);
  hook.register_module(*critic);
  hook.wrap_optimizer(generating);
  hook.wrap_optimizer(criticizing);
  at::Tensor fake;
  {
    const auto step = hook.step();
    fake = model->forward(x);
    critic->forward(fake.detach()).sum().backward();
    criticizing.step();
    critic->forward(fake).sum().backward();
    generating.step();
  }
  expect_saved("gradient/Sequential2_0.weight", fake);
  expect_saved("gradient/Sequential_0.weight", critic->parameters()[0] * x);
  EXPECT_TRUE(trial().has_tensor("Sequential2_0_output_0"));
}

class GanWithOneWrappedOptimizer : public Training, public testing::WithParamInterface<bool> {};
INSTANTIATE_TEST_SUITE_P(ScopeForEachUpdate, GanWithOneWrappedOptimizer, testing::Bool());

TEST_P(GanWithOneWrappedOptimizer, SavesJustTheGradientsThatEachUpdateUses) {
  constexpr int rounds = 30;
  nn::Sequential critic(nn::Linear(1, 1));
  optim::SGD generating(model->parameters(), 0.01);
  optim::SGD criticizing(critic->parameters(), 0.01);
  hook.register_module(*critic);
  hook.wrap_optimizer(criticizing);
  const auto loss_of = [&](const at::Tensor& sample, double label, const std::string& name) {
    at::Tensor loss = (critic->forward(sample) - label).square().mean();
    hook.record_loss(loss, name);
    return loss;
  };
  at::Tensor of_critic;
  for (int i = 0; i < rounds; ++i) {
    std::optional<StepScope> step(std::in_place, hook, Mode::train);
    critic->zero_grad();
    loss_of(torch::randn({4, 1}), 1, "real").backward();
    const at::Tensor fake = model->forward(torch::randn_like(x));
    loss_of(fake.detach(), 0, "fake").backward();
    of_critic = critic->parameters()[0].grad().clone();
    criticizing.step();
    if (GetParam()) step.emplace(hook, Mode::train);
    model->zero_grad();
    loss_of(fake, 1, "generator").backward();
    generating.step();
  }
  const int last = (GetParam() ? 2 * rounds : rounds) - 1;
  expect_saved("gradient/Sequential_0.weight", weight.grad(), last);
  expect_saved("gradient/Sequential2_0.weight", of_critic, GetParam() ? last - 1 : last);
  for (const char* name : {"gradient/Sequential_0.weight", "gradient/Sequential2_0.weight"})
    EXPECT_EQ(trial().tensor(name).steps().size(), rounds) << name;
  for (const Finding& finding : analyze(trial()).findings)
    EXPECT_NE(finding.rule, "gradients_not_cleared");
}

TEST_F(Training, AScaleThatIsNotDeclaredIsSavedBesideTheRawGradients) {
  for (const bool declared : {false, true}) {
    if (declared) hook.set_loss_scale(65536);
    const auto step = hook.step(Mode::train);
    model->zero_grad();
    const at::Tensor loss = model->forward(x).sum();
    hook.record_loss(loss);
    (loss * 65536).backward();
  }
  expect_saved("gradient/Sequential_0.weight", x * 65536);
  expect_saved("optimizer/guessed_loss_scale", torch::tensor(65536));
  expect_saved("gradient/Sequential_0.weight", x, 1);
  expect_saved("activation_gradient/0_output_0", torch::ones({1, 1}), 1);
  expect_saved("optimizer/loss_scale", torch::tensor(65536), 1);
}

TEST_F(Training, AFrozenParameterHasGradientsFromTheStepItIsUnfrozen) {
  for (const bool trainable : {false, true}) {
    weight.set_requires_grad(trainable);
    train_step([&] { return model->forward(x).sum(); });
  }
  EXPECT_THAT(trial().tensor("Sequential_0.weight").steps(), ElementsAre(0, 1));
  EXPECT_THAT(trial().tensor("gradient/Sequential_0.weight").steps(), ElementsAre(1));
}

TEST_F(Training, AConvertedModelAndAReplacedLayerAreFollowed) {
  Residual net;
  hook.register_module(net);
  train_step([&] { return net.forward(Residual::input()).sum(); });
  net.head = net.replace_module("head", nn::Linear(32, 6));
  net.to(torch::kBFloat16);
  train_step([&] { return net.forward(Residual::input().to(torch::kBFloat16)).sum(); });
  expect_saved("Residual_head.weight", net.head->weight, 1);
  EXPECT_EQ(trial().tensor("head_output_0").sample(1).dtype, DType::bfloat16);
  EXPECT_THAT(trial().tensor("head_output_0").shape(1), ElementsAre(5, 6));
}

TEST_F(Training, TheHookKeepsNoTensorAliveAndOutlivedCallbacksDoNothing) {
  at::Tensor loss;
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> activation;
  {
    const auto step = hook.step(Mode::train);
    const at::Tensor y = model->forward(x);
    activation = y.storage().getWeakStorageImpl();
    loss = y.sum();
    hook.record_loss(loss);
  }
  EXPECT_TRUE(activation->expired());
  EXPECT_FALSE(at::hasThreadLocalCallbacks());
  {
    const auto step = hook.step(Mode::train);
    loss.backward();
  }
  EXPECT_THAT(names("activation_gradients"), IsEmpty());
  EXPECT_THAT([&] { hook.record_loss(loss); }, fails_with("outside a step"));
}

TEST_F(Training, AFailingOperatorLeavesTheNextStepIntact) {
  EXPECT_THROW(train_step([&] { return model->forward(torch::ones({1, 3})); }), c10::Error);
  train_step([&] { return model->forward(x).sum(); });
  EXPECT_THAT(trial().steps(), ElementsAre(1));
  expect_saved("0_input_0", x, 1);
}

TEST_F(Training, PredictionsAreSavedInInferenceModeAndByTwoHooksAtOnce) {
  TorchHook second(root / "second");
  second.register_module(*model);
  const c10::InferenceMode inference;
  {
    const auto step = hook.step(Mode::predict);
    const auto other_step = second.step(Mode::predict);
    hook.record_output(model->forward(x));
  }
  second.close();
  expect_saved("Sequential_output_0", model->forward(x));
  EXPECT_EQ(Trial(root / "second").tensor("0_output_0").reduction_value(0, Statistic::max),
            model->forward(x).item<double>());
}

TEST_F(Training, ANanIsTracedToTheLayerThatMadeIt) {
  nn::Sequential net(nn::Linear(2, 2), nn::Functional([](const at::Tensor& y) { return y.log(); }),
                     nn::Linear(2, 1));
  hook.register_module(*net);
  net->parameters()[0].data().fill_(1);
  for (const int sign : {1, 1, -1}) train_step([&] { return net->forward(x * sign).sum(); });
  const Finding first = analyze(trial(), {RuleChoice::parse("exploding_tensor")}).findings.at(0);
  EXPECT_EQ(first.tensor, "log_output_0");
  EXPECT_EQ(first.step.mode_step(), 2);
}

using Tensors = TorchTest;

TEST_F(Tensors, OfEveryLayoutGiveTheirLogicalValues) {
  const at::Tensor dense = torch::randn({2, 3, 4, 5});
  const at::Tensor complex = torch::randn({6}, torch::kComplexFloat);
  const std::map<std::string, at::Tensor> tensors{
      {"transposed", dense.transpose(1, 3)},
      {"expanded", dense[0][0][0].expand({3, 5})},
      {"channels last", dense.contiguous(at::MemoryFormat::ChannelsLast)},
      {"empty", torch::empty({0, 2})},
      {"negated", torch::imag(complex.conj())},
      {"sparse", dense.relu().to_sparse()},
      {"float8", dense.to(torch::kFloat8_e4m3fn)},
      {"half", dense.to(torch::kHalf)},
      {"int8", torch::tensor({-1, 5}, torch::kInt8)},
      {"bool", dense > 0}};
  {
    const auto step = hook.step();
    for (const auto& [name, tensor] : tensors) hook.tap(name, tensor);
    hook.tap("meta", torch::empty({2}, torch::kMeta));
    hook.save_tensor("conjugate", complex.conj());
    hook.save_scalar("sum", dense.sum());
  }
  for (const auto& [name, tensor] : tensors) expect_saved(name, tensor.to_dense());
  expect_saved("scalar/sum", dense.sum().view(1));
  EXPECT_EQ(trial().tensor("conjugate").value(0).bytes,
            Array::copy_of(view_of(complex.conj_physical())).bytes);
  EXPECT_THAT(trial().notes().at(0).text, HasSubstr("meta"));
}

TEST_F(Tensors, ASparseOneIsNotMadeDenseForItsStatistics) {
  const int64_t side = 1000000;
  {
    const auto step = hook.step();
    hook.tap("huge", torch::sparse_coo_tensor(torch::tensor({{5, 5, 7}, {1, 1, 2}}),
                                              torch::tensor({1.0F, 2.0F, 4.0F}), {side, side}));
  }
  const Stats stats = trial().tensor("huge").sample(0).stats;
  EXPECT_EQ(stats.zero_count, side * side - 2);
  EXPECT_NEAR(stats.get(Statistic::l2), 5, 1e-5);
}

}  // namespace
}  // namespace tensortap
