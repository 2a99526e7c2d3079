#pragma once

#include <deque>
#include <unordered_map>

#include <tensortap/naming.hpp>
#include <tensortap/port.hpp>
#include <tensortap/torch.hpp>

namespace tensortap {

/// A module that has parameters or buffers of its own.
struct Owner {
  size_t model;
  /// Empty for the model itself.
  std::string path;
  std::string class_name;
  /// With no modules inside it, whatever consumes its parameters is its own doing.
  bool leaf;
  /// It may apply its weight with `matmul` and its bias with a separate `add_`.
  bool adds_bias_apart;
};

/// A parameter or a buffer.
struct StateTensor {
  at::Tensor tensor;
  const Owner* owner;
  TensorId id;
  /// Set for parameters alone.
  std::optional<TensorId> gradient;
};

/// The registered models: their tensors' names, and which module a piece of memory belongs to.
class ModelIndex {
 public:
  void add(torch::nn::Module& module);
  /// Catches up with layers that were replaced or moved. Call it inside a step. Returns whether
  /// anything has changed.
  bool refresh(Port& port);

  const std::vector<StateTensor>& tensors() const { return tensors_; }
  /// The parameter or buffer that `tensor` is, or is a view of.
  const StateTensor* find(const at::Tensor& tensor) const;
  ModelCall call_of(size_t model) const {
    return {models_[model].name, at::GradMode::is_enabled(), models_[model].module->is_training()};
  }

  size_t models() const { return models_.size(); }
  const std::string& model_name(size_t model) const { return models_[model].name; }
  std::string layer_name(size_t model, const std::string& path) {
    return names_.layer(model_name(model), path);
  }

  /// Adds a module's tensors to `collection`. Throws ConfigError if they cannot be told apart.
  void include(Collection& collection, const ModuleSelection& selection);

 private:
  struct Model {
    torch::nn::Module* module;
    std::string name;
  };

  void rebuild(Port& port);
  void add_owner(Port& port, size_t model, const std::string& path,
                 const torch::nn::Module& module);

  std::vector<Model> models_;
  ModelNames names_;
  /// The addresses of every tensor and its storage, as of the last rebuild.
  std::vector<const void*> signature_;
  std::deque<Owner> owners_;
  std::vector<StateTensor> tensors_;
  /// Places in `tensors_`. Several tensors share a storage if the model was flattened.
  std::unordered_map<const c10::StorageImpl*, std::vector<size_t>> by_storage_;
};

/// The storage behind a dense tensor, which all its views share, or null.
c10::StorageImpl* storage_of(const at::Tensor& tensor);

}  // namespace tensortap
