#include <tensortap/layer_ids.hpp>

#include <utility>

#include <tensortap/naming.hpp>

namespace tensortap {

const LayerIds::Ids& LayerIds::next(Hook& hook, const std::string& layer, Role role,
                                    std::string_view operation) {
  // A loss module's labels are numbered on from its other input.
  Sequence& sequence = sequences_[role == Role::label ? Role::layer_input : role][layer];
  if (std::exchange(sequence.pass, pass_) != pass_) sequence.used = 0;
  if (sequence.used == sequence.ids.size()) {
    const TensorInfo info = layer_info(layer, role, sequence.used, std::string(operation));
    Ids ids{hook.declare(info), {}};
    if (role == Role::layer_output || role == Role::output)
      ids.gradient = hook.declare(gradient_info(info));
    sequence.ids.push_back(ids);
  }
  return sequence.ids[sequence.used++];
}

}  // namespace tensortap
