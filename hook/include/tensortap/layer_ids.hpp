#pragma once

#include <unordered_map>

#include <tensortap/hook.hpp>

namespace tensortap {

/// The ids of layers' tensors, kept from step to step.
class LayerIds {
 public:
  struct Ids {
    TensorId value;
    /// Set for outputs.
    std::optional<TensorId> gradient;
  };
  /// The ids of the next tensor in this role of the layer, counting from the start of the pass.
  const Ids& next(Hook& hook, const std::string& layer, Role role, std::string_view operation);
  /// Starts every count again.
  void start_pass() { ++pass_; }

 private:
  struct Sequence {
    std::vector<Ids> ids;
    size_t used = 0;
    uint64_t pass = 0;
  };
  std::map<Role, std::unordered_map<std::string, Sequence>> sequences_;
  uint64_t pass_ = 1;
};

}  // namespace tensortap
