#include "hook_state.hpp"

#include <pthread.h>

#include <atomic>

namespace tensortap {

int forks_so_far() {
  static std::atomic<int> forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

double time_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Hook::State::open() {
  if (pipeline || !config.writes()) return;
  auto writer =
      std::make_unique<Writer>(config.out_dir, WriterOptions{config.worker, config.resume});
  counters = writer->first_counters();
  pipeline = std::make_unique<Pipeline>(std::move(writer), config.max_buffer_bytes);
}

void Hook::State::discard() {
  if (pipeline) pipeline->send(&Writer::discard);
  pipeline.reset();
}

void Hook::State::save(UserValue value, const TensorView& tensor) {
  tensor.check();
  check_name(value.info.name);
  if (!recorder) leading_names.insert(value.info.name);
  if ((!in_step || lingering) && (leading_names.contains(value.info.name) || mode_changed)) {
    waiting.emplace_back(std::move(value), Array::copy_of(tensor));
    return;
  }
  record(value, tensor);
  if (!in_step) recorder->send();
}

void Hook::State::record(const UserValue& value, const TensorView& tensor) {
  Request request;
  if (value.info.role == Role::scalar) {
    request = {.due = true, .whole = true};
  } else {
    for (const std::string& collection : value.info.collections) {
      request |= recorder->plan().custom_request(collection);
    }
  }
  if (request.due)
    recorder->add(recorder->declare(value.info), tensor, request, 1,
                  {.timestamp = value.timestamp});
}

double Hook::State::scale_for(TensorId id) const {
  return Roles{Role::gradient, Role::activation_gradient}.has(recorder->info(id).role)
             ? loss_scale.value()
             : 1;
}

}  // namespace tensortap
