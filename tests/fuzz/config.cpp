#include <tensortap/capture_plan.hpp>

#include "fuzz.hpp"

using namespace tensortap;

void fuzz(std::string_view input) {
  try {
    CapturePlan plan(HookConfig::from_json(input));
    TensorInfo info{.name = "fc1.weight", .role = Role::weight};
    const CapturePlan::Membership membership = plan.enrol(info);
    for (const Mode mode : all_modes) {
      plan.move_to(mode, 500);
      plan.request(membership, info.role, false);
    }
  } catch (const ConfigError& error) {
    require(*error.what() != '\0');
  }
}
