#pragma once

#include <condition_variable>
#include <thread>

#include "pipeline/program_end.hpp"
#include "steps/step_machine.hpp"

namespace tensortap {

/// A thread that saves the open step while the training thread cannot: when a step has lasted over
/// a second, as in a hang; when a GPU delivers a loss that is not finite; and when the program ends
/// without closing the hook.
class StepSaver {
 public:
  /// What it works on. It holds `mutex` while it uses the rest.
  struct Parts {
    std::recursive_mutex& mutex;
    StepMachine& steps;
    Recorder& recorder;
    Output& output;
    const std::shared_ptr<Adapter>& adapter;
  };

  explicit StepSaver(Parts parts);
  ~StepSaver();
  StepSaver(const StepSaver&) = delete;
  StepSaver& operator=(const StepSaver&) = delete;

 private:
  void watch();
  void save_if_due();
  /// Returns false if it should be tried again.
  bool save_for_the_end(Fact cause);

  Parts parts_;
  std::optional<program_end::Delay> delay_;
  /// The step that was last saved, and its age then.
  int64_t saved_step_ = 0;
  StepMachine::Clock::duration saved_at_{};
  int tries_at_the_end_ = 0;
  bool stated_cause_ = false;

  std::mutex stop_mutex_;
  std::condition_variable stop_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tensortap
