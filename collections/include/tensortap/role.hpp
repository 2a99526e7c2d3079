#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensortap {

/// What a tensor is to the model. The built-in collections go by this, never by name.
enum class Role : uint8_t {
  weight,
  bias,
  buffer,
  gradient,
  input,
  output,
  label,
  layer_input,
  layer_output,
  activation_gradient,
  optimizer_variable,
  learning_rate,
  loss_scale,
  loss,
  metric,
  scalar,
  custom,
};

/// The enumerator's own name, which is how trials store it.
std::string_view to_string(Role role);
/// The reverse of `to_string`. Throws ConfigError.
Role parse_role(std::string_view name);

/// A bias if the last part of the parameter's name says so, and otherwise a weight.
Role parameter_role(std::string_view name);

/// A set of roles.
class Roles {
 public:
  constexpr Roles(std::initializer_list<Role> roles = {}) {
    for (const Role role : roles) bits_ |= 1U << static_cast<int>(role);
  }
  /// Every role that is not in this set.
  constexpr Roles operator~() const { return Roles(~bits_); }
  constexpr Roles operator|(Roles other) const { return Roles(bits_ | other.bits_); }
  constexpr Roles operator&(Roles other) const { return Roles(bits_ & other.bits_); }
  constexpr bool has(Role role) const { return !(*this & Roles{role}).empty(); }
  /// Bit n stands for the role numbered n.
  constexpr uint32_t bits() const { return bits_; }
  constexpr bool empty() const { return bits_ == 0; }

 private:
  constexpr explicit Roles(uint32_t bits) : bits_(bits) {}
  uint32_t bits_ = 0;
};

/// The roles that are seen by watching the forward pass.
inline constexpr Roles forward_roles{Role::input,        Role::output,
                                     Role::label,        Role::layer_input,
                                     Role::layer_output, Role::activation_gradient};

/// The roles that a backward pass produces, and that a loss scale multiplies.
inline constexpr Roles gradient_roles{Role::gradient, Role::activation_gradient};

/// The names of the built-in collections.
std::vector<std::string> builtin_collections();

/// The roles that a built-in collection holds, or nothing for any other name.
std::optional<Roles> builtin_roles(std::string_view collection);

/// The kinds of activation whose units can stop learning.
enum class Activation : uint8_t { none, relu, sigmoid, tanh };

/// From the name of an operator or of a module's class, such as `relu_` or `ReLU`.
Activation activation_of(std::string_view operation);

/// A tensor's identity in a trial.
struct TensorInfo {
  std::string name;
  Role role = Role::custom;
  /// What it belongs to: a gradient's tensor, an optimizer variable's parameter, a parameter's
  /// or a learning rate's optimizer. Otherwise empty.
  std::string source{};
  /// For a layer's input or output, the operator or module class that ran.
  std::string operation{};
  /// Every collection that it is a member of, whether or not that one is saved.
  std::vector<std::string> collections{};
  /// The operator that takes it next, if that is an activation or a loss on logits.
  std::string consumer{};
  /// For a parameter, the name of the learning rate that its optimizer applies to it.
  std::string learning_rate{};

  /// The activation that made it, or else that takes it.
  Activation activation() const;
  /// Takes in what a later description of the same tensor adds. Returns whether it added anything.
  bool amend(const TensorInfo& later);
};

}  // namespace tensortap
