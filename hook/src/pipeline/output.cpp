#include "pipeline/output.hpp"

#include <fmt/format.h>

#include <utility>

namespace tensortap {
namespace {

WriterOptions options_for(const HookConfig& config) {
  const bool all_write = config.include_workers != IncludeWorkers::one && !config.may_be_alone;
  WriterOptions options{config.worker, config.resume, all_write ? config.world_size : 1,
                        config.max_trial_bytes};
  options.world_size = config.may_be_alone ? 0 : config.world_size;
  return options;
}

}  // namespace

Output::Output(const HookConfig& config) : config_(config) {
  HookConfig so_far = config;
  so_far.find_rank();
  if (!config.dry_run)
    reservation_ = std::make_unique<Reservation>(config.out_dir, options_for(so_far));
}

void Output::open() {
  // A resumed worker takes up the job's numbering even if it writes nothing, or only shards later.
  if (pipeline_ || config_.dry_run || !(config_.writes() || config_.resume || has_shards_)) return;
  auto writer = std::make_unique<Writer>(config_.out_dir, options_for(config_));
  resumed_at_ = writer->first_counters();
  pipeline_ = std::make_unique<Pipeline>(std::move(writer), config_.max_buffer_bytes);
  for (Pipeline::Task& task : std::exchange(unsent_, {})) pipeline_->send(std::move(task));
}

void Output::open_for_shards() {
  has_shards_ = true;
  open();
}

StepCounters Output::first_counters(std::optional<int64_t> training_step) {
  if (!training_step) return resumed_at_;
  StepCounters counters;
  counters[Mode::global] = counters[Mode::train] = *training_step;
  if (pipeline_) pipeline_->run([&](Writer& writer) { counters = writer.rewind(*training_step); });
  return counters;
}

void Output::send(Pipeline::Task task) {
  if (pipeline_) return pipeline_->send(std::move(task));
  unsent_.push_back(std::move(task));
}

void Output::describe(std::vector<Collection> collections) {
  send([collections = std::move(collections)](Writer& writer) {
    for (const Collection& collection : collections) writer.describe(collection);
  });
}

void Output::discard() {
  if (pipeline_) pipeline_->send(&Writer::discard);
  release();
}

void Output::release() {
  if (pipeline_ && pipeline_->gave_up()) never_destroy(std::move(pipeline_));
  pipeline_.reset();
  reservation_.reset();
}

void Output::state(Fact fact) {
  fact.mode = place_.mode;
  fact.counters = place_.counters;
  send([fact = std::move(fact)](Writer& writer) { writer.state(fact); });
}

void Output::report(Note::Kind kind, const std::string& text) {
  const Note note{kind, text, place_.mode, place_.counters, place_.global_step()};
  const auto [known, added] = reported_.try_emplace(text, note);
  if (kind == Note::Kind::gap) known->second.last_step = note.last_step;
  if (!added) return;
  if (kind == Note::Kind::gap) warn(text + "; training goes on");
  send([note](Writer& writer) { writer.note(note); });
}

void Output::report_failure(std::string_view what, const std::exception& error) {
  const std::string_view message = error.what();  // LibTorch's go on with a backtrace.
  report(Note::Kind::gap,
         fmt::format("could not capture {}: {}", what, message.substr(0, message.find('\n'))));
}

bool Output::can_read(const TensorView& tensor) {
  if (!in_graph_capture(tensor)) return true;
  report(Note::Kind::not_observed, "tensors on a stream that was being captured into a CUDA graph");
  return false;
}

bool Output::past_deadline(Pipeline::Clock::time_point start) {
  const auto waited =
      std::min(pipeline_->time_waiting_for_device(), Pipeline::Clock::now() - start);
  return waited > std::chrono::duration<double>(config_.device_timeout_seconds);
}

bool Output::flush(const std::function<void()>& waiting) {
  struct Stuck : std::exception {};
  if (!pipeline_) return true;
  const auto flushed = std::make_shared<bool>();
  try {
    pipeline_->run([flushed](Writer& writer) { *flushed = writer.flush(); },
                   [&, start = Pipeline::Clock::now()] {
                     if (waiting) waiting();
                     if (past_deadline(start)) throw Stuck();
                   });
  } catch (const Stuck&) {
    return false;
  }
  return *flushed;
}

std::string Output::close(const StepCounters& counters, const std::function<void()>& waiting) {
  if (!pipeline_) return {};
  if (!config_.writes() && !has_shards_) {
    discard();
    return {};
  }
  const auto failure = std::make_shared<std::string>();
  const auto finish = [failure, counters, notes = reported_](Writer& writer) {
    for (const auto& [text, note] : notes) {
      if (note.last_step > note.counters[Mode::global]) writer.note(note);
    }
    *failure = writer.close(counters);
  };
  try {
    pipeline_->run(finish, [&, start = Pipeline::Clock::now()] {
      if (waiting) waiting();
      if (past_deadline(start)) pipeline_->give_up_on_device();
    });
  } catch (...) {
    // The caller gave up. What is in host memory gets a moment more to reach the disk.
    pipeline_->give_up_on_device();
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    throw;
  }
  return *failure;
}

}  // namespace tensortap
