#include "steps/user_values.hpp"

namespace tensortap {
namespace {

void record(const UserValue& value, const TensorView& tensor, Recorder& recorder) {
  if (value.number)
    return recorder.add_scalar(recorder.tensors.declare(value.info), *value.number,
                               value.timestamp);
  Request request;
  for (const std::string& collection : value.info.collections)
    request |= recorder.tensors.plan().custom_request(collection);
  if (request.due)
    recorder.add_unscheduled({recorder.tensors.declare(value.info), tensor}, request);
}

}  // namespace

void UserValues::save(UserValue value, const TensorView& tensor, const StepMachine& steps,
                      Recorder* recorder) {
  check_name(value.info.name);
  if (steps.serial() == 0) leading_names_.insert(value.info.name);
  if (steps.between_steps() && (leading_names_.contains(value.info.name) || steps.mode_changed())) {
    Array copy = value.number ? Array() : Array::copy_of(tensor);
    waiting_.emplace_back(std::move(value), std::move(copy));
    return;
  }
  record(value, tensor, *recorder);
  if (!steps.is_open()) recorder->send_additions();
}

void UserValues::record_waiting(Recorder& recorder, Output& output) {
  for (const auto& entry : std::exchange(waiting_, {}))
    output.guard(entry.first.info.name,
                 [&] { record(entry.first, entry.second.view(), recorder); });
}

}  // namespace tensortap
