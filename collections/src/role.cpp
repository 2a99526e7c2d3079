#include <tensortap/role.hpp>

#include <array>

#include <tensortap/error.hpp>
#include <tensortap/text.hpp>

namespace tensortap {
namespace {

constexpr std::array<std::string_view, 17> role_names{"weight",
                                                      "bias",
                                                      "buffer",
                                                      "gradient",
                                                      "input",
                                                      "output",
                                                      "label",
                                                      "layer_input",
                                                      "layer_output",
                                                      "activation_gradient",
                                                      "optimizer_variable",
                                                      "learning_rate",
                                                      "loss_scale",
                                                      "loss",
                                                      "metric",
                                                      "scalar",
                                                      "custom"};

struct Builtin {
  std::string_view name;
  Roles roles;
};

using enum Role;
constexpr std::array builtins{
    Builtin{"health",
            {weight, bias, buffer, gradient, input, output, layer_output, activation_gradient,
             learning_rate, loss_scale, loss}},
    Builtin{"weights", {weight}},
    Builtin{"biases", {bias}},
    Builtin{"gradients", {gradient}},
    Builtin{"buffers", {buffer}},
    Builtin{"inputs", {input}},
    Builtin{"outputs", {output, label}},
    Builtin{"layers", {layer_input, layer_output}},
    Builtin{"activation_gradients", {activation_gradient}},
    Builtin{"optimizer_variables", {optimizer_variable, learning_rate, loss_scale}},
    Builtin{"losses", {loss}},
    Builtin{"metrics", {metric}},
    Builtin{"scalars", {scalar}},
    Builtin{"sm_metrics", {}},
    Builtin{"default", {}},
    Builtin{"all", ~Roles{activation_gradient}},
};

}  // namespace

std::string_view to_string(Role role) { return role_names.at(static_cast<size_t>(role)); }

Role parse_role(std::string_view name) { return parse_enum<Role>("role", name, role_names); }

Role parameter_role(std::string_view name) {
  return name.find("bias", name.find_last_of("./") + 1) == std::string_view::npos ? weight : bias;
}

Activation TensorInfo::activation() const {
  const Activation own = activation_of(operation);
  return own != Activation::none ? own : activation_of(consumer);
}

bool TensorInfo::amend(const TensorInfo& later) {
  bool added = false;
  for (const auto field :
       {&TensorInfo::source, &TensorInfo::consumer, &TensorInfo::learning_rate}) {
    if (!(this->*field).empty() || (later.*field).empty()) continue;
    this->*field = later.*field;
    added = true;
  }
  for (const std::string& collection : later.collections) {
    if (std::ranges::count(collections, collection) > 0) continue;
    collections.push_back(collection);
    added = true;
  }
  return added;
}

Activation activation_of(std::string_view operation) {
  const std::string name = squashed(operation);
  if (name == "relu" || name == "relu6") return Activation::relu;
  if (name == "sigmoid") return Activation::sigmoid;
  return name == "tanh" ? Activation::tanh : Activation::none;
}

std::vector<std::string> builtin_collections() {
  std::vector<std::string> names;
  names.reserve(builtins.size());
  for (const Builtin& builtin : builtins) names.emplace_back(builtin.name);
  return names;
}

std::optional<Roles> builtin_roles(std::string_view collection) {
  const auto* found = std::ranges::find(builtins, collection, &Builtin::name);
  return found == builtins.end() ? std::nullopt : std::optional(found->roles);
}

}  // namespace tensortap
