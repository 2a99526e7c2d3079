#include "fixture.hpp"
#include "models.hpp"

namespace tensortap {
namespace {

using Layers = TorchTest;

at::Tensor linear(const at::Tensor& x, const nn::Linear& layer) {
  return x.matmul(layer->weight.t()) + layer->bias;
}

TEST_F(Layers, OfASequentialMatchNumbersWorkedOutByHand) {
  nn::Sequential model(nn::Linear(2, 2), nn::ReLU(nn::ReLUOptions(true)), nn::Linear(2, 1));
  hook.register_module(*model);
  const std::vector<std::vector<float>> values{{1, 2, -3, 1}, {1, 0}, {2, 5}, {-1}};
  for (size_t i = 0; i < values.size(); ++i)
    model->parameters()[i].data().view(-1).copy_(torch::tensor(values[i]));
  train_step([&] {
    return torch::mse_loss(model->forward(torch::tensor({{1.0F, 1.0F}})), torch::tensor({{4.0F}}));
  });

  expect_saved("Sequential_input_0", torch::tensor({{1, 1}}));
  expect_saved("0_input_0", torch::tensor({{1, 1}}));
  expect_saved("0_output_0", torch::tensor({{4, -2}}));
  expect_saved("relu_input_0", torch::tensor({{4, -2}}));
  expect_saved("relu_output_0", torch::tensor({{4, 0}}));
  expect_saved("Sequential_output_0", torch::tensor({{7}}));
  expect_saved("mse_loss_input_1", torch::tensor({{4}}));
  expect_saved("loss", torch::tensor(9));
  expect_saved("activation_gradient/2_output_0", torch::tensor({{6}}));
  expect_saved("activation_gradient/relu_output_0", torch::tensor({{12, 30}}));
  expect_saved("activation_gradient/0_output_0", torch::tensor({{12, 0}}));
  expect_saved("gradient/Sequential_0.weight", torch::tensor({{12, 12}, {0, 0}}));
  expect_saved("gradient/Sequential_2.bias", torch::tensor({6}));
  EXPECT_THAT(names("layers"), UnorderedElementsAre("0_input_0", "0_output_0", "relu_input_0",
                                                    "relu_output_0", "2_input_0", "2_output_0"));
  EXPECT_THAT(names("weights"), ElementsAre("Sequential_0.weight", "Sequential_2.weight"));
  EXPECT_THAT(names("biases"), ElementsAre("Sequential_0.bias", "Sequential_2.bias"));
}

TEST_F(Layers, AreRecordedInOrderOfExecution) {
  nn::Sequential model(nn::Linear(nn::LinearOptions(2, 2).bias(false)), nn::Tanh());
  hook.register_module(*model);
  train_step([&] { return model->forward(torch::randn({3, 2}) * 2).sum(); });
  std::vector<std::string> order;
  const Trial read = trial();
  for (StepReader reader(read); reader.next();) {
    for (const Record& record : reader.records())
      order.push_back(read.tensors()[record.tensor].name);
  }
  EXPECT_THAT(order, ElementsAre("Sequential_0.weight", "Sequential_input_0", "0_input_0",
                                 "0_output_0", "tanh_input_0", "tanh_output_0", "loss",
                                 "activation_gradient/tanh_output_0",
                                 "activation_gradient/0_output_0", "gradient/Sequential_0.weight"));
  EXPECT_THAT(read.notes().at(0).text, HasSubstr("record_output"));
}

TEST_F(Layers, OfAResidualBlockKeepTheirValuesFromBeforeInPlaceOperations) {
  Residual model;
  hook.register_module(model);
  const at::Tensor x = Residual::input();
  train_step([&] { return model.forward(x).sum(); });

  const at::Tensor conv = torch::conv2d(x, model.conv->weight, model.conv->bias, 1, 1);
  const at::Tensor norm =
      (conv - conv.mean({0, 2, 3}, true)) / (conv.var({0, 2, 3}, false, true) + 1e-5).sqrt();
  const at::Tensor upstream = model.head->weight.sum(0).view({1, 2, 4, 4}).expand_as(x);
  expect_saved("conv_output_0", conv);
  expect_saved("norm_output_0", norm);
  expect_saved("add_output_0", norm + x);
  expect_saved("relu_output_0", (norm + x).clamp_min(0));
  expect_saved("activation_gradient/relu_output_0", upstream);
  expect_saved("activation_gradient/norm_output_0", upstream * (norm + x > 0));
  expect_saved("Residual_norm.running_mean", torch::zeros({2}));
  expect_saved("Residual_norm.num_batches_tracked", torch::tensor(0));
}

TEST_F(Layers, ALinearOnThreeDimensionsIsOneLayerEvenIfChangedInPlace) {
  nn::Sequential model(nn::Linear(3, 4), nn::ReLU(nn::ReLUOptions(true)));
  hook.register_module(*model);
  const at::Tensor x = torch::randn({2, 5, 3});
  const at::Tensor upstream = torch::randn({2, 5, 4});
  train_step([&] { return model->forward(x).view(-1).dot(upstream.view(-1)); });

  const at::Tensor y = linear(x, model->ptr<nn::LinearImpl>(0));
  expect_saved("0_input_0", x);
  expect_saved("0_output_0", y);
  expect_saved("activation_gradient/0_output_0", upstream * (y > 0));
  EXPECT_THAT(names("layers"),
              UnorderedElementsAre("0_input_0", "0_output_0", "relu_input_0", "relu_output_0"));
}

TEST_F(Layers, AnOutputThatIsAViewKeepsItsGradientWhenChangedInPlace) {
  nn::Sequential model(nn::Linear(3, 4));
  hook.register_module(*model);
  const nn::Linear layer = model->ptr<nn::LinearImpl>(0);
  const at::Tensor x = torch::randn({2, 5, 3});
  train_step([&] { return torch::linear(x, layer->weight, layer->bias).relu_().sum(); });
  expect_saved("activation_gradient/0_output_0", linear(x, layer) > 0);
}

TEST_F(Layers, OfARecurrentModelMatchTheLstmEquations) {
  Recurrent model;
  hook.register_module(model);
  const at::Tensor tokens = Recurrent::input();
  train_step([&] { return model.forward(tokens).sum(); });

  const auto weights = model.lstm->named_parameters();
  const at::Tensor x = model.embed->weight.index({tokens});
  at::Tensor h = torch::zeros({5, 6});
  at::Tensor c = h;
  std::vector<at::Tensor> outputs;
  for (const at::Tensor& now : x.unbind(1)) {
    const auto gates = (now.mm(weights["weight_ih_l0"].t()) + weights["bias_ih_l0"] +
                        h.mm(weights["weight_hh_l0"].t()) + weights["bias_hh_l0"])
                           .chunk(4, 1);
    c = gates[1].sigmoid() * c + gates[0].sigmoid() * gates[2].tanh();
    outputs.push_back(h = gates[3].sigmoid() * c.tanh());
  }
  expect_saved("Recurrent_input_0", tokens);
  expect_saved("embed_output_0", x);
  expect_saved("lstm_output_0", torch::stack(outputs, 1));
  expect_saved("lstm_output_2", c.unsqueeze(0));
  expect_saved("head_input_0", h);
  const at::Tensor gradient = torch::zeros({5, 7, 6});
  gradient.select(1, -1).copy_(model.head->weight.sum(0).detach());
  expect_saved("activation_gradient/lstm_output_0", gradient);
  EXPECT_THAT(names("inputs"), ElementsAre("Recurrent_input_0"));
}

TEST_F(Layers, OfAttentionAreNamedAfterTheirOperators) {
  Attention model;
  hook.register_module(model);
  const at::Tensor x = Attention::input();
  train_step([&] { return model.forward(x).sum(); });

  const auto parts = linear(x, model.qkv).chunk(3, -1);
  const at::Tensor scores = torch::einsum("bik,bjk->bij", {parts[0], parts[1]});
  const at::Tensor shares = scores.exp().tril() / scores.exp().tril().sum(-1, true);
  expect_saved("qkv_output_0", linear(x, model.qkv));
  expect_saved("matmul_output_0", scores);
  expect_saved("softmax_output_0", shares);
  expect_saved("matmul_output_1", shares.bmm(parts[2]));
  expect_saved("activation_gradient/matmul_output_1",
               (model.head->weight.sum(0) / 7).expand({5, 7, 4}));
  EXPECT_EQ(trial().tensor("masked_fill_output_0").sample(0).stats.negative_inf_count, 5 * 21);
}

TEST_F(Layers, InsideLibTorchsTransformerAreFound) {
  Encoder model;
  model.eval();
  hook.register_module(model);
  const at::Tensor x = Encoder::input();
  train_step([&] { return model.forward(x).sum(); });
  const auto& attention = model.block->self_attn;
  expect_saved("block.self_attn.linear_output_0",
               x.matmul(attention->in_proj_weight.t()) + attention->in_proj_bias);
  expect_saved("block.self_attn.out_proj_output_0", std::get<0>(attention.ptr()->forward(x, x, x)));
  expect_saved("block.norm2_output_0", model.block(x));
}

TEST_F(Layers, CalledTwiceGiveTwoOutputsAndOneGradient) {
  nn::Sequential model(nn::Linear(2, 2));
  hook.register_module(*model);
  const at::Tensor x = torch::randn({3, 2});
  train_step([&] { return model->forward(model->forward(x)).sum(); });
  const nn::Linear layer = model->ptr<nn::LinearImpl>(0);
  expect_saved("0_output_1", linear(linear(x, layer), layer));
  expect_saved("gradient/Sequential_0.weight", layer->weight.grad());
  EXPECT_THAT(names("inputs"), ElementsAre("Sequential_input_0"));
}

TEST_F(Layers, ATapNamesAnyTensor) {
  const at::Tensor x = torch::randn({3}, torch::requires_grad());
  train_step([&] { return (hook.tap("doubled", x * 2) * 5).sum(); });
  expect_saved("doubled", x * 2);
  expect_saved("activation_gradient/doubled", torch::full({3}, 5));
}

TEST_F(Layers, OneModulesTensorsCanBeSelected) {
  Residual model;
  hook.register_module(model);
  hook.configure().include_collections = {"mine"};
  hook.get_collection("mine")
      .add_module_tensors(model.norm, true, true)
      .add_module_tensors(*model.head);
  train_step([&] { return model.forward(Residual::input()).sum(); });
  EXPECT_THAT(trial().tensor_names(),
              ElementsAre("head_output_0", "loss", "norm_input_0", "norm_output_0"));
}

TEST_F(Layers, SelectingAModuleThatCannotBeSeenIsAnError) {
  nn::Sequential model(nn::Linear(2, 2), nn::ReLU());
  hook.register_module(*model);
  hook.get_collection("mine").add_module_tensors(model[1]);
  EXPECT_THAT([&] { const auto step = hook.step(); },
              fails_with("has no parameters", "relu_output"));
  const nn::Linear stranger(2, 2);
  hook.get_collection("mine").modules.clear();
  hook.get_collection("mine").add_module_tensors(stranger);
  EXPECT_THAT([&] { const auto step = hook.step(); }, fails_with("no registered model"));
  hook.get_collection("mine").modules.clear();
}

}  // namespace
}  // namespace tensortap
