#pragma once

#include <thread>

namespace tensortap {

/// Tells the thread that trains from others that call the same model, such as an actor's in
/// reinforcement learning or a server's. Their calls are not part of any step.
class TrainingThread {
 public:
  /// The present thread has set the mode.
  void move_here() { owner_ = std::this_thread::get_id(); }
  /// The present thread has made an update or opened a scope.
  void claim() {
    move_here();
    certain_ = true;
  }

  /// Whether a call on the present thread counts. Until a thread has made its claim, any that uses
  /// autograd may be the one that trains.
  bool admits(bool autograd) {
    const std::thread::id present = std::this_thread::get_id();
    if (autograd && !certain_) owner_ = present;
    return present == owner_;
  }

 private:
  std::thread::id owner_ = std::this_thread::get_id();
  bool certain_ = false;
};

}  // namespace tensortap
