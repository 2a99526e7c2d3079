#include <tensortap/naming.hpp>

#include <fmt/format.h>

namespace tensortap {
namespace {

std::string numbered(std::string_view word, size_t number) {
  return number == 0 ? std::string(word) : fmt::format("{}_{}", word, number);
}

}  // namespace

std::string ModelNames::add_model(const std::string& class_name) {
  std::string name = class_name;
  for (int number = 2; !models_.insert(name).second; ++number)
    name = class_name + std::to_string(number);
  layer_owners_.try_emplace(name);  // The model's own inputs and outputs go by this name.
  return name;
}

std::string ModelNames::layer(const std::string& model, const std::string& path) {
  return layer_owners_.try_emplace(path, model).first->second == model ? path : model + "_" + path;
}

TensorInfo parameter_info(const std::string& model, const std::string& path) {
  return {model + "_" + path, parameter_role(path)};
}

TensorInfo buffer_info(const std::string& model, const std::string& path) {
  return {model + "_" + path, Role::buffer};
}

TensorInfo layer_info(const std::string& layer, Role role, size_t index, std::string operation) {
  const bool input = role == Role::input || role == Role::layer_input || role == Role::label;
  return {fmt::format("{}_{}_{}", layer, input ? "input" : "output", index),
          role,
          {},
          std::move(operation)};
}

TensorInfo gradient_info(const TensorInfo& of) {
  const bool parameter = of.role == Role::weight || of.role == Role::bias;
  const Role role = parameter ? Role::gradient : Role::activation_gradient;
  return {fmt::format("{}/{}", to_string(role), of.name), role, of.name};
}

TensorInfo optimizer_variable_info(const std::string& parameter, const std::string& variable) {
  return {fmt::format("optimizer/{}/{}", parameter, variable), Role::optimizer_variable, parameter};
}

std::string optimizer_name(size_t optimizer) { return numbered("optimizer", optimizer); }

TensorInfo learning_rate_info(size_t optimizer, size_t group) {
  const std::string owner = optimizer_name(optimizer);
  return {owner + "/" + numbered("learning_rate", group), Role::learning_rate, owner};
}

void include_layer(Collection& collection, const std::string& layer, bool inputs, bool outputs,
                   bool inner) {
  const std::string start = fmt::format("^{}{}", Pattern::literal(layer), inner ? R"(\..+)" : "");
  if (inputs) collection.include(start + R"(_input_\d+$)");
  if (outputs) collection.include(start + R"(_output_\d+$)");
}

}  // namespace tensortap
