#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include <tensortap/error.hpp>
#include <tensortap/pattern.hpp>
#include <tensortap/reduction_config.hpp>
#include <tensortap/role.hpp>
#include <tensortap/save_config.hpp>

namespace tensortap {

/// A collection that does not exist, or that could never hold a tensor.
struct InvalidCollectionConfiguration : ConfigError {
  using ConfigError::ConfigError;
};

/// One layer's tensors, asked for before the adapter has named the layer.
struct ModuleSelection {
  /// The module's address. It is compared and never followed.
  const void* module;
  bool inputs;
  bool outputs;
};

/// A named group of tensors that are saved on one schedule and in one form.
struct Collection {
  std::string name;
  std::vector<Pattern> include_regex{};
  std::set<std::string> tensor_names{};
  std::vector<ModuleSelection> modules{};
  /// If unset the hook's applies, and if that is unset too, tensors are saved whole.
  std::optional<ReductionConfig> reduction_config{};
  SaveConfig save_config{};
  /// Whether an export to TensorBoard draws histograms of these tensors.
  bool save_histogram = true;

  /// Adds the tensors in whose names `pattern` is found. Throws ConfigError if it is broken.
  Collection& include(std::string pattern);

  /// Adds the inputs or outputs of one layer, given as a module, module holder or pointer.
  template <typename Module>
  Collection& add_module_tensors(const Module& module, bool inputs = false, bool outputs = true) {
    if constexpr (requires { module.ptr(); }) {
      return add_module_tensors(*module.ptr(), inputs, outputs);
    } else if constexpr (requires { *module; }) {
      return add_module_tensors(*module, inputs, outputs);
    } else {
      modules.push_back({dynamic_cast<const void*>(&module), inputs, outputs});
      return *this;
    }
  }

  /// Whether the tensor is a member, by its role, its name or a pattern.
  bool contains(const std::string& tensor, Role role) const;
  /// The roles that its members can have.
  Roles possible_roles() const;
};

}  // namespace tensortap
