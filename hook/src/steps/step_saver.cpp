#include "steps/step_saver.hpp"

namespace tensortap {
namespace {

using namespace std::chrono_literals;

constexpr auto tick = 50ms;
constexpr auto long_step = 1s;
/// The writer holds all of a step's records. Once a step has sent this many, it is saved again only
/// when it has doubled in age.
constexpr size_t many_records = size_t{1} << 16;
/// The thread that is ending the program may never let go of the hook's lock.
constexpr int most_tries_for_the_lock = 20;

}  // namespace

StepSaver::StepSaver(Parts parts) : parts_(parts) {
  delay_.emplace();
  thread_ = start_thread([this] { watch(); });
}

StepSaver::~StepSaver() {
  {
    const std::scoped_lock lock(stop_mutex_);
    stopping_ = true;
  }
  stop_.notify_one();
  thread_.join();
}

void StepSaver::watch() {
  std::unique_lock lock(stop_mutex_);
  while (!stop_.wait_for(lock, tick, [&] { return stopping_; })) {
    const std::optional<Fact> cause = program_end::cause();
    if (!cause) {
      save_if_due();
    } else if (save_for_the_end(*cause)) {
      break;
    }
  }
  delay_.reset();
  // A program that calls `exit` never joins this thread, so it must not end unasked.
  stop_.wait(lock, [&] { return stopping_; });
}

void StepSaver::save_if_due() {
  const std::unique_lock held(parts_.mutex, std::try_to_lock);
  StepMachine& steps = parts_.steps;
  if (!held || !steps.is_open() || !parts_.recorder.has_unsent()) return;
  if (saved_step_ != steps.serial()) saved_at_ = {};
  const bool bad_loss = parts_.recorder.take_first_bad_loss();
  const auto pause = parts_.recorder.records_sent() < many_records ? long_step : saved_at_;
  if (!bad_loss && steps.age() < saved_at_ + pause) return;
  saved_step_ = steps.serial();
  saved_at_ = steps.age();
  steps.save_open_step();
  if (Pipeline* pipeline = parts_.output.pipeline(); bad_loss && pipeline != nullptr)
    pipeline->send(&Writer::flush);
}

bool StepSaver::save_for_the_end(Fact cause) {
  const std::unique_lock held(parts_.mutex, std::try_to_lock);
  const bool last_try = ++tries_at_the_end_ >= most_tries_for_the_lock;
  Pipeline* pipeline = parts_.output.pipeline();
  if (pipeline == nullptr) return true;
  if ((held || last_try) && !std::exchange(stated_cause_, true)) {
    pipeline->lift_limit();
    if (held && parts_.steps.is_open()) parts_.steps.save_open_step();
    if (held && parts_.adapter != nullptr && cause.kind == fact_kind::exception)
      parts_.adapter->add_failed_layer(cause);
    parts_.output.state(std::move(cause));
  }
  return (parts_.output.flush() && stated_cause_) || last_try;
}

}  // namespace tensortap
