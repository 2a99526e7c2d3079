#include "hook_state.hpp"

#include <pthread.h>

#include <atomic>

namespace tensortap {

namespace {

/// A scalar has this shape in smdebug, whose users index it.
constexpr std::array<int64_t, 1> one_element{1};

std::unique_ptr<Writer> make_writer(const HookConfig& config) {
  const int writers = config.include_workers == IncludeWorkers::one ? 1 : config.world_size;
  return std::make_unique<Writer>(
      config.out_dir, WriterOptions{config.worker, config.resume, writers, config.max_trial_bytes});
}

}  // namespace

int forks_so_far() {
  static std::atomic<int> forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

double time_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Hook::State::open() {
  // A worker that has written shards before must take up its numbering, whatever it writes now.
  const bool resumes = config.resume && !config.dry_run && exists(config.out_dir / config.worker);
  if (pipeline || !(config.writes() || resumes)) return;
  auto writer = make_writer(config);
  counters = writer->first_counters();
  pipeline = std::make_unique<Pipeline>(std::move(writer), config.max_buffer_bytes);
}

void Hook::State::open_for_shards() {
  if (pipeline || config.dry_run) return;
  pipeline = std::make_unique<Pipeline>(make_writer(config), config.max_buffer_bytes);
  recorder->write_to(*pipeline);
}

void Hook::State::discard() {
  if (pipeline) pipeline->send(&Writer::discard);
  pipeline.reset();
}

void Hook::State::save(UserValue value, const TensorView& tensor) {
  check_name(value.info.name);
  if (!config.leads() && config.include_workers == IncludeWorkers::one) return;
  if (!recorder) leading_names.insert(value.info.name);
  if ((!in_step || lingering) && (leading_names.contains(value.info.name) || mode_changed)) {
    Array copy = value.number ? Array() : Array::copy_of(tensor);
    waiting.emplace_back(std::move(value), std::move(copy));
    return;
  }
  record(value, tensor);
  if (!in_step) recorder->send();
}

void Hook::State::record(const UserValue& value, const TensorView& tensor) {
  if (value.number) {
    return recorder->add_number(recorder->declare(value.info), *value.number, one_element,
                                value.timestamp);
  }
  Request request;
  for (const std::string& collection : value.info.collections)
    request |= recorder->plan().custom_request(collection);
  if (!request.due) return;
  const Capture capture{{recorder->declare(value.info), tensor}, request};
  recorder->add({&capture, 1});
}

}  // namespace tensortap
