#pragma once

#include <torch/torch.h>

namespace tensortap {

namespace nn = torch::nn;

struct Residual : nn::Module {
  nn::Conv2d conv = register_module("conv", nn::Conv2d(nn::Conv2dOptions(2, 2, 3).padding(1)));
  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(2));
  nn::Linear head = register_module("head", nn::Linear(32, 3));

  at::Tensor forward(const at::Tensor& x) {
    at::Tensor y = norm(conv(x));
    y += x;
    return head(torch::dropout(y.relu_(), dropout, is_training()).flatten(1));
  }
  static at::Tensor input() { return torch::randn({5, 2, 4, 4}); }

  double dropout = 0;
};

struct Recurrent : nn::Module {
  nn::Embedding embed = register_module("embed", nn::Embedding(9, 4));
  nn::LSTM lstm = register_module("lstm", nn::LSTM(nn::LSTMOptions(4, 6).batch_first(true)));
  nn::Linear head = register_module("head", nn::Linear(6, 3));

  at::Tensor forward(const at::Tensor& tokens) {
    return head(std::get<0>(lstm(embed(tokens))).select(1, -1));
  }
  static at::Tensor input() { return torch::randint(9, {5, 7}); }
};

/// Causal self-attention written out, as in a small GPT.
struct Attention : nn::Module {
  nn::Linear qkv = register_module("qkv", nn::Linear(4, 12));
  nn::Linear head = register_module("head", nn::Linear(4, 3));
  at::Tensor future = register_buffer("future", torch::ones({7, 7}, torch::kBool).triu(1));

  at::Tensor forward(const at::Tensor& x) {
    const auto parts = qkv(x).chunk(3, -1);
    const at::Tensor scores =
        parts[0].matmul(parts[1].transpose(1, 2)).masked_fill(future, -INFINITY);
    return head(scores.softmax(-1).matmul(parts[2]).mean(1));
  }
  static at::Tensor input() { return torch::randn({5, 7, 4}); }
};

struct Encoder : nn::Module {
  nn::TransformerEncoderLayer block = register_module(
      "block",
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(8)));
  nn::Linear head = register_module("head", nn::Linear(4, 3));

  at::Tensor forward(const at::Tensor& x) { return head(block(x).mean(0)); }
  static at::Tensor input() { return torch::randn({7, 5, 4}); }
};

}  // namespace tensortap
