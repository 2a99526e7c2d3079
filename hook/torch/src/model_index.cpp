#include "model_index.hpp"

#include <fmt/format.h>

namespace tensortap {
namespace {

using torch::nn::Module;

/// "Linear" for torch::nn::LinearImpl.
std::string class_name_of(const Module& module) {
  std::string_view name = module.name();
  name = name.substr(0, name.find('<', name.starts_with('<') ? 1 : 0));
  name.remove_prefix(name.rfind(':') + 1);
  if (name.ends_with("Impl") && name != "Impl") name.remove_suffix(4);
  return std::string(name);
}

std::string joined(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

/// Unlike Module::apply, this takes a root that no shared_ptr owns.
void walk(const Module& module, const std::string& path, const auto& visit) {
  visit(path, module);
  for (const auto& child : module.named_children())
    walk(*child.value(), joined(path, child.key()), visit);
}

/// Reaches a module's own table of parameters. The public calls copy it, names and all.
struct Opened : Module {
  static const auto& parameters_of(const Module& module) { return module.*&Opened::parameters_; }
};

void sign(const Module& module, std::vector<const void*>& signature) {
  const auto add = [&](const at::Tensor& tensor) {
    if (tensor.defined())
      signature.insert(signature.end(), {tensor.unsafeGetTensorImpl(), storage_of(tensor)});
  };
  for (const auto& parameter : Opened::parameters_of(module)) add(*parameter);
  for (const auto& buffer : module.named_buffers(false)) add(*buffer);
  for (const auto& child : module.children()) sign(*child, signature);
}

}  // namespace

c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

void ModelIndex::add(Module& module) {
  if (std::ranges::count(models_, &module, &Model::module) > 0) return;
  models_.push_back({&module, names_.add_model(class_name_of(module))});
}

bool ModelIndex::refresh(Port& port) {
  std::vector<const void*> signature;
  signature.reserve(signature_.size());
  for (const Model& model : models_) sign(*model.module, signature);
  if (signature == signature_) return false;
  signature_.clear();
  rebuild(port);
  signature_ = std::move(signature);
  return true;
}

void ModelIndex::rebuild(Port& port) {
  tensors_.clear();
  owners_.clear();
  by_storage_.clear();
  for (size_t model = 0; model < models_.size(); ++model) {
    walk(*models_[model].module, "", [&](const std::string& path, const Module& module) {
      add_owner(port, model, path, module);
    });
  }
}

void ModelIndex::add_owner(Port& port, size_t model, const std::string& path,
                           const Module& module) {
  Owner& owner = owners_.emplace_back(
      Owner{model, path, class_name_of(module), module.children().empty(), false});
  const auto add = [&](const at::Tensor& tensor, const TensorInfo& info) {
    std::vector<size_t>& sharing = by_storage_[storage_of(tensor)];
    const auto tied = [&](size_t other) { return tensors_[other].tensor.is_same(tensor); };
    if (std::ranges::any_of(sharing, tied)) return;
    tensors_.push_back({tensor, &owner, port.declare(info), {}});
    if (info.role != Role::buffer) tensors_.back().gradient = port.declare(gradient_info(info));
    sharing.push_back(tensors_.size() - 1);
    owner.adds_bias_apart |=
        info.role == Role::bias && (module.as<torch::nn::Linear>() != nullptr ||
                                    module.as<torch::nn::MultiheadAttention>() != nullptr);
  };
  for (const auto& parameter : module.named_parameters(false)) {
    add(*parameter, parameter_info(model_name(model), joined(path, parameter.key())));
  }
  for (const auto& buffer : module.named_buffers(false)) {
    add(*buffer, buffer_info(model_name(model), joined(path, buffer.key())));
  }
}

const StateTensor* ModelIndex::find(const at::Tensor& tensor) const {
  const auto sharing = by_storage_.find(storage_of(tensor));
  if (sharing == by_storage_.end() || sharing->first == nullptr) return nullptr;
  const StateTensor* nearest = nullptr;
  for (const size_t index : sharing->second) {
    const int64_t offset = tensors_[index].tensor.storage_offset();
    if (offset <= tensor.storage_offset() &&
        (nearest == nullptr || offset > nearest->tensor.storage_offset())) {
      nearest = &tensors_[index];
    }
  }
  return nearest;
}

void ModelIndex::include(Collection& collection, const ModuleSelection& selection) {
  bool found = false;
  for (size_t model = 0; model < models_.size(); ++model) {
    walk(*models_[model].module, "", [&](const std::string& path, const Module& module) {
      if (found || dynamic_cast<const void*>(&module) != selection.module) return;
      found = true;
      if (!path.empty() && module.parameters().empty() && module.buffers().empty()) {
        throw ConfigError(fmt::format(
            "collection '{}': module '{}' has no parameters, so its tensors are named after its "
            "operator; select them with a pattern such as \"^relu_output\"",
            collection.name, path));
      }
      include_layer(collection, path.empty() ? model_name(model) : layer_name(model, path),
                    selection.inputs, selection.outputs,
                    !path.empty() && !module.children().empty());
    });
  }
  if (!found) {
    throw ConfigError(fmt::format("collection '{}' names a module that is in no registered model",
                                  collection.name));
  }
}

}  // namespace tensortap
