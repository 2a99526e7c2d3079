// The LibTorch models that are timed. workloads.py has the same.
#pragma once

#include <torch/torch.h>

namespace workloads {

namespace nn = torch::nn;

struct Workload {
  nn::Sequential model;
  at::Tensor batch;
};

inline nn::Conv2d convolution(int64_t before, int64_t after, int64_t size, int64_t stride) {
  return nn::Conv2d(
      nn::Conv2dOptions(before, after, size).stride(stride).padding(size / 2).bias(false));
}

struct Block : nn::Module {
  Block(int64_t before, int64_t after)
      : body(register_module(
            "body",
            nn::Sequential(convolution(before, after, 3, after / before), nn::BatchNorm2d(after),
                           nn::ReLU(), convolution(after, after, 3, 1), nn::BatchNorm2d(after)))) {
    if (after > before)
      skip = register_module(
          "skip", nn::Sequential(convolution(before, after, 1, 2), nn::BatchNorm2d(after)));
  }
  at::Tensor forward(const at::Tensor& x) {
    return torch::relu(body->forward(x) + (skip ? skip->forward(x) : x));
  }

  nn::Sequential body;
  nn::Sequential skip = nullptr;
};

inline Workload mlp() {
  return {nn::Sequential(nn::Linear(784, 128), nn::ReLU(), nn::Linear(128, 10)),
          torch::rand({64, 784})};
}

inline Workload cnn() {
  return {nn::Sequential(nn::Conv2d(1, 32, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                         nn::Linear(5408, 64), nn::ReLU(), nn::Linear(64, 10)),
          torch::rand({64, 1, 28, 28})};
}

inline Workload transformer() {
  const auto block = nn::TransformerEncoderLayerOptions(256, 4).dim_feedforward(1024).dropout(0);
  return {nn::Sequential(nn::TransformerEncoder(nn::TransformerEncoderOptions(block, 4)),
                         nn::Linear(256, 10),
                         nn::Flatten(nn::FlattenOptions().start_dim(0).end_dim(1))),
          torch::randn({128, 8, 256})};
}

inline Workload resnet18() {
  nn::Sequential model(convolution(3, 64, 7, 2), nn::BatchNorm2d(64), nn::ReLU(),
                       nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).padding(1)));
  int64_t before = 64;
  for (const int64_t after : {64, 64, 128, 128, 256, 256, 512, 512})
    model->push_back(std::make_shared<Block>(std::exchange(before, after), after));
  model->extend(*nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(512, 10)));
  return {model, torch::randn({8, 3, 64, 64})};
}

inline Workload small_tensors() {
  nn::Sequential model;
  for (int layer = 0; layer < 500; ++layer)
    model->push_back(nn::LayerNorm(nn::LayerNormOptions({16})));
  return {model, torch::randn({8, 16})};
}

inline constexpr std::array<std::pair<const char*, Workload (*)()>, 5> all{
    {{"MLP", mlp},
     {"CNN", cnn},
     {"Transformer", transformer},
     {"ResNet-18", resnet18},
     {"1,000 tensors", small_tensors}}};

}  // namespace workloads
