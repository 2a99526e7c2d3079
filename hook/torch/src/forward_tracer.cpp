#include "forward_tracer.hpp"

#include <fmt/ranges.h>

#include "tensors.hpp"

namespace tensortap {
namespace {

/// These may copy, but compute nothing. Whether they copy depends on strides and types, so counting
/// them as layers would make names come and go.
bool only_moves_data(std::string_view name) {
  static constexpr std::array names{"_to_copy", "clone",      "contiguous", "copy_",  "flatten",
                                    "reshape",  "reshape_as", "to",         "type_as"};
  return std::ranges::find(names, name) != names.end();
}

bool is_loss(std::string_view name) {
  return name.find("_loss") != std::string_view::npos || name.starts_with("binary_cross_entropy") ||
         name == "kl_div";
}

}  // namespace

ForwardTracer::ForwardTracer(Port& port, ModelIndex& models, RecordOutput record_output,
                             BeginPass begin_pass)
    : port_(port),
      models_(models),
      record_output_(std::move(record_output)),
      begin_pass_(std::move(begin_pass)) {}

void ForwardTracer::record_next(const std::string& layer, Role role, std::string_view operation,
                                const at::Tensor& tensor) {
  if (const std::optional<TensorId> id = port_.next_in_layer(layer, role, operation).value)
    record_tensor(port_, *id, tensor);
}

void ForwardTracer::set_origin(const at::Tensor& tensor, const Origin& origin) {
  if (origins_.size() >= most_origins_) {
    std::erase_if(origins_, [](const auto& entry) { return entry.second.first.expired(); });
    most_origins_ = std::max(most_origins_, 2 * origins_.size());
  }
  origins_.insert_or_assign(storage_of(tensor),
                            std::pair(tensor.storage().getWeakStorageImpl(), origin));
}

void ForwardTracer::describe_running_layer(Fact& exception) const {
  if (!call_.is_layer || !call_.origin) return;
  const bool named = call_.owner != nullptr && !call_.owner->path.empty();
  exception.subject = named ? call_.owner->path : std::string(call_.name);
  std::vector<std::string> shapes;
  for (const at::Tensor& input : call_.data) {
    if (!input.is_nested()) shapes.push_back(fmt::format("[{}]", fmt::join(input.sizes(), ", ")));
  }
  exception.values["input_shapes"] = fmt::to_string(fmt::join(shapes, ", "));
}

std::optional<ForwardTracer::Origin> ForwardTracer::origin_of(const at::Tensor& tensor) const {
  if (const auto known = origins_.find(storage_of(tensor)); known != origins_.end())
    return known->second.second;
  if (const StateTensor* state = models_.find(tensor))
    return Origin{state->owner->model, state->owner};
  return std::nullopt;
}

void ForwardTracer::operator_starts(std::string_view name, std::span<const at::Tensor> inputs) {
  call_ = {name, is_in_place(name)};
  if (inputs.empty() || (call_.in_place && models_.find(inputs[0]) != nullptr)) return;
  if (only_moves_data(name)) {
    call_.origin = origin_of(name == "copy_" ? inputs.back() : inputs[0]);
  } else if (!is_loss(name)) {
    classify(inputs);
  } else if (const auto origin = origin_of(inputs[0]); origin && origin->owner == nullptr) {
    model_output(inputs[0], name);
    if (inputs.size() < 2) return;
    const TensorInfo label = layer_info(std::string(name), Role::label, 1);
    record_tensor(port_, port_.declare(label), inputs[1]);
  }
}

void ForwardTracer::classify(std::span<const at::Tensor> inputs) {
  call_.first_storage = storage_of(inputs[0]);
  std::optional<Origin> activation;
  for (const at::Tensor& input : inputs) {
    const std::optional<Origin> origin = origin_of(input);
    if (origin && origin->owner != nullptr) {
      if (call_.owner == nullptr) call_.owner = origin->owner;
      if (is_bookkeeping(input, inputs)) {
        call_ = {};
        return;
      }
    } else if (input.dim() > 0) {
      call_.data.push_back(input);
      if (!activation) activation = origin;
    }
  }
  if (call_.owner != nullptr) {
    // What is made of parameters alone, such as a normalized weight, still belongs to their module.
    call_.is_layer = !call_.data.empty();
    call_.origin = {call_.owner->model, call_.is_layer ? nullptr : call_.owner};
  } else {
    call_.is_layer = activation && !pass_ended_;
    call_.origin = activation;
  }
  // Any other operator's inputs are still there at its end, when a view can be told from a layer.
  if (call_.is_layer && call_.in_place && call_.origin) enter_layer(call_.origin->model);
}

bool ForwardTracer::is_bookkeeping(const at::Tensor& parameter,
                                   std::span<const at::Tensor> inputs) const {
  if (!backward_done_ || at::GradMode::is_enabled()) return false;
  return std::ranges::all_of(inputs, [&](const at::Tensor& other) {
    return other.dim() == 0 || other.sizes() == parameter.sizes();
  });
}

std::string_view ForwardTracer::operation() const {
  return call_.owner != nullptr && call_.owner->leaf ? call_.owner->class_name : call_.name;
}

void ForwardTracer::enter_layer(size_t model) {
  saw_layer_ = true;
  const Owner* owner = call_.owner;
  const bool bias_step = owner != nullptr && owner->adds_bias_apart && call_.name == "add_";
  if (call_.in_place) call_.name.remove_suffix(1);
  std::string path(owner != nullptr && owner->adds_bias_apart ? "linear" : call_.name);
  if (owner != nullptr && !owner->path.empty())
    path = owner->leaf ? owner->path : owner->path + "." + path;
  call_.layer = models_.layer_name(model, path);

  if (owner != nullptr) {
    const std::optional<Origin> origin = origin_of(call_.data[0]);
    if (!origin || origin->model != model) model_input(model, call_.data[0]);
    pass_ended_ = false;
  }
  if (bias_step || !records_inputs) return;
  for (const at::Tensor& input : call_.data)
    record_next(call_.layer, Role::layer_input, operation(), input);
}

void ForwardTracer::model_input(size_t model, const at::Tensor& input) {
  if (pass_ended_) {
    begin_pass_(model);
    inputs_.clear();
  }
  const auto same = [&](const auto& seen) {
    return seen._unsafe_get_target() == input.unsafeGetTensorImpl();
  };
  std::erase_if(inputs_, [](const auto& seen) { return seen.expired(); });
  if (std::ranges::any_of(inputs_, same)) return;
  inputs_.emplace_back(input.getIntrusivePtr());
  record_next(models_.model_name(model), Role::input, {}, input);
}

void ForwardTracer::operator_ended(std::span<const at::Tensor> outputs) {
  const std::optional<Origin> origin = call_.origin;
  const bool view = !call_.in_place && !outputs.empty() && call_.first_storage != nullptr &&
                    storage_of(outputs[0]) == call_.first_storage;
  if (origin && !view) {
    const auto is_activation = [](const at::Tensor& tensor) {
      return tensor.dim() > 0 && (tensor.is_floating_point() || tensor.is_complex());
    };
    const bool layer = call_.is_layer && std::ranges::any_of(outputs, is_activation);
    if (layer && !call_.in_place) enter_layer(origin->model);
    const bool bias_follows =
        call_.owner != nullptr && call_.owner->adds_bias_apart && call_.name == "matmul";
    for (const at::Tensor& output : outputs) {
      if (output.has_storage() && models_.find(output) == nullptr) set_origin(output, *origin);
      if (layer && !bias_follows && is_activation(output)) {
        record_output_(port_.next_in_layer(call_.layer, Role::layer_output, operation()), output);
      }
    }
  }
  call_ = {};
}

void ForwardTracer::model_output(const at::Tensor& output, std::string_view loss) {
  saw_output_ = true;
  const size_t model = origin_of(output).value_or(Origin{0}).model;
  const LayerTensor ids = port_.next_in_layer(models_.model_name(model), Role::output, {});
  if (!loss.empty() && ids.value && port_.info_of(*ids.value).consumer.empty())
    port_.declare({.name = port_.info_of(*ids.value).name, .consumer = std::string(loss)});
  record_output_(ids, output);
  end_pass();
}

void ForwardTracer::end_backward() {
  backward_done_ = true;
  origins_.clear();
  end_pass();
}

}  // namespace tensortap
