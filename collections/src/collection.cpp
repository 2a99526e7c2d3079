#include <tensortap/collection.hpp>

namespace tensortap {
namespace {

/// A layer's name is part of its output gradient's name. So that a pattern for the layer does not
/// double what is saved, only one that speaks of activation gradients selects them.
Roles roles_open_to(std::string_view text) {
  const bool asks = text.find(to_string(Role::activation_gradient)) != std::string_view::npos;
  return asks ? ~Roles() : ~Roles{Role::activation_gradient};
}

}  // namespace

Collection& Collection::include(std::string pattern) {
  include_regex.emplace_back(std::move(pattern));
  return *this;
}

bool Collection::contains(const std::string& tensor, Role role) const {
  if (builtin_roles(name).value_or(Roles()).has(role) || tensor_names.contains(tensor)) return true;
  return std::ranges::any_of(include_regex, [&](const Pattern& pattern) {
    return roles_open_to(pattern.text()).has(role) && pattern.matches(tensor);
  });
}

Roles Collection::possible_roles() const {
  Roles roles = builtin_roles(name).value_or(Roles());
  for (const Pattern& pattern : include_regex) roles = roles | roles_open_to(pattern.text());
  for (const std::string& tensor : tensor_names) roles = roles | roles_open_to(tensor);
  return roles;
}

}  // namespace tensortap
