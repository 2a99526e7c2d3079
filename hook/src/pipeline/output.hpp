#pragma once

#include <tensortap/fact.hpp>
#include <tensortap/hook_config.hpp>

#include "pipeline/pipeline.hpp"

namespace tensortap {

/// This worker's place in the trial directory. It reserves the directory at once, and makes the
/// worker's folder only when the rank is known. It also carries notes and facts there.
class Output {
 public:
  /// Throws Error if the directory cannot be used. `config` must outlive this.
  explicit Output(const HookConfig& config);

  /// Makes the worker's folder, unless the worker writes nothing. `config` now has its rank.
  void open();
  /// Makes it in any case, since every piece of a sharded tensor is needed.
  void open_for_shards();
  /// Null unless it is open.
  Pipeline* pipeline() { return pipeline_.get(); }
  /// Where the numbering carries on, or goes back to if `training_step` is given.
  StepCounters first_counters(std::optional<int64_t> training_step);
  /// Describes the saved collections in the trial, now or when it opens.
  void describe(std::vector<Collection> collections);
  /// Removes all that was made.
  void discard();

  /// Sets the step that notes and facts are about.
  void move_to(Mode mode, const StepCounters& counters) {
    place_.mode = mode;
    place_.counters = counters;
  }
  void state(Fact fact);
  /// See Port::report and Port::guard.
  void report(Note::Kind kind, const std::string& text);
  void report_failure(std::string_view what, const std::exception& error);
  void guard(std::string_view what, const auto& capture) {
    try {
      capture();
    } catch (const std::exception& error) {
      report_failure(what, error);
    }
  }
  /// False, with a note in the trial, while the tensor's stream is being captured into a CUDA
  /// graph.
  bool can_read(const TensorView& tensor);

  // The next two touch only the pipeline, so their caller need not hold the hook's lock. `waiting`
  // is called now and then, and may throw to give up.

  /// Waits until what was sent can be read. Returns false if that cannot be done yet: a tensor is
  /// half written, or a GPU has not answered within the deadline.
  bool flush(const std::function<void()>& waiting = {});
  /// Finishes the trial. What a GPU has not delivered within the deadline becomes a gap. Returns
  /// why something was lost, or "".
  std::string close(const StepCounters& counters, const std::function<void()>& waiting);
  /// Ends the pipeline's threads.
  void release();

 private:
  void send(Pipeline::Task task);
  /// Whether a GPU has held the pipeline up for too long since `start`.
  bool past_deadline(Pipeline::Clock::time_point start);

  const HookConfig& config_;
  std::unique_ptr<Reservation> reservation_;
  std::unique_ptr<Pipeline> pipeline_;
  StepCounters resumed_at_;
  bool has_shards_ = false;
  /// What waits for the pipeline to open.
  std::vector<Pipeline::Task> unsent_;
  Step place_;
  /// By text. A gap that has come again is written once more on closing, with its last step.
  std::map<std::string, Note> reported_;
};

}  // namespace tensortap
