#pragma once

#include <unordered_map>

#include "record/tensor_registry.hpp"

namespace tensortap {

/// Numbers each layer's inputs and outputs within a forward pass, and keeps their ids.
class LayerIds {
 public:
  explicit LayerIds(TensorRegistry& tensors) : tensors_(tensors) {}

  /// The ids of the layer's next tensor in this role and, for an output, of its gradient.
  const LayerTensor& next(const std::string& layer, Role role, std::string_view operation);
  /// Starts every layer's count again.
  void start_pass() { ++pass_; }

 private:
  struct Sequence {
    std::vector<LayerTensor> ids;
    size_t used = 0;
    uint64_t pass = 0;
  };

  TensorRegistry& tensors_;
  std::map<Role, std::unordered_map<std::string, Sequence>> sequences_;
  uint64_t pass_ = 1;
};

}  // namespace tensortap
