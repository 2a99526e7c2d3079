// The names of a PyTorch model's tensors, in C++ and in Python alike.
#pragma once

#include <map>
#include <set>

#include <tensortap/collection.hpp>

namespace tensortap {

/// Keeps the names of several models apart.
class ModelNames {
 public:
  /// A new model's name: that of its class, numbered from 2 if it is taken.
  std::string add_model(const std::string& class_name);
  /// A layer's name: its path, or `<model>_<path>` if another model has that path.
  std::string layer(const std::string& model, const std::string& path);

 private:
  std::set<std::string> models_;
  std::map<std::string, std::string> layer_owners_;
};

/// `Net_block.fc.weight`.
TensorInfo parameter_info(const std::string& model, const std::string& path);
TensorInfo buffer_info(const std::string& model, const std::string& path);
/// `block.fc_input_0` or `block.fc_output_0`, as the role has it.
TensorInfo layer_info(const std::string& layer, Role role, size_t index,
                      std::string operation = {});
/// `gradient/<name>` for a parameter, and `activation_gradient/<name>` for a layer's output.
TensorInfo gradient_info(const TensorInfo& of);
/// `optimizer/<parameter>/<variable>`.
TensorInfo optimizer_variable_info(const std::string& parameter, const std::string& variable);
/// `optimizer`, `optimizer_1`, ...
std::string optimizer_name(size_t optimizer);
/// `optimizer/learning_rate`, with `_1`, `_2`, ... on either word for later optimizers and groups.
TensorInfo learning_rate_info(size_t optimizer, size_t group);

/// Adds a layer's inputs or outputs to `collection`; with `inner`, those of the layers inside it.
void include_layer(Collection& collection, const std::string& layer, bool inputs, bool outputs,
                   bool inner = false);

}  // namespace tensortap
