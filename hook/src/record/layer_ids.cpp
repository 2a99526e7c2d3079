#include "record/layer_ids.hpp"

#include <utility>

#include <tensortap/naming.hpp>

namespace tensortap {
namespace {

/// A pass may never end, as in a loop over a model's parts. Further calls add parts to the last
/// name.
constexpr size_t most_names_for_a_layer = 4096;

}  // namespace

const LayerTensor& LayerIds::next(const std::string& layer, Role role, std::string_view operation) {
  // A loss module's labels are numbered on from its other input.
  Sequence& sequence = sequences_[role == Role::label ? Role::layer_input : role][layer];
  if (std::exchange(sequence.pass, pass_) != pass_) sequence.used = 0;
  if (sequence.used == most_names_for_a_layer) return sequence.ids.back();
  if (sequence.used == sequence.ids.size()) {
    const TensorInfo info = layer_info(layer, role, sequence.used, std::string(operation));
    LayerTensor ids{tensors_.declare(info), {}};
    if (role == Role::layer_output || role == Role::output)
      ids.gradient = tensors_.declare(gradient_info(info));
    sequence.ids.push_back(ids);
  }
  return sequence.ids[sequence.used++];
}

}  // namespace tensortap
