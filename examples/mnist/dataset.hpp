#pragma once

#include <fmt/format.h>
#include <torch/torch.h>

#include "digits.hpp"

/// Digits as tensors on a device, with pixels in [0, 1].
struct Dataset {
  Dataset(const Digits& digits, torch::Device device)
      : images(torch::tensor(digits.pixels, torch::kUInt8)
                   .view({-1, image_side, image_side})
                   .to(device, torch::kFloat) /
               255),
        labels(torch::tensor(digits.labels, torch::kUInt8).to(device, torch::kLong)) {}

  int64_t size() const { return labels.size(0); }

  torch::Tensor images;
  torch::Tensor labels;
};

inline torch::Device usable_device(const std::string& name) {
  try {
    return torch::empty({1}, torch::Device(name)).device();
  } catch (const c10::Error&) {
    throw std::runtime_error(
        fmt::format("the device '{}' is not available to this LibTorch", name));
  }
}
