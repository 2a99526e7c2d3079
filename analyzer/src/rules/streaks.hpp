#pragma once

#include "selection.hpp"

namespace tensortap {

/// Consecutive saved steps at which a condition held for one tensor.
struct Streak {
  /// The first of them, with no message yet.
  Finding start{};
  /// The rule's measure at the first and at the last.
  double value = 0;
  double last_value = 0;
  size_t length = 0;
  /// It began at the tensor's first observation.
  bool from_start = false;
};

/// For rules about a lasting condition. A tensor is at fault once the condition has held `needed`
/// times in a row or, in a shorter run, every time and at least `least` times.
class Streaks {
 public:
  /// With `to_the_end`, a streak that has ended is forgiven.
  Streaks(size_t needed, size_t least, bool to_the_end = false)
      : needed_(needed), least_(std::min(least, needed)), to_the_end_(to_the_end) {}

  /// A streak that starts here is dated to `since`, if given, and otherwise to this step.
  void observe(const StepView& view, const Record& record, bool holds, double value = 0,
               const Step* since = nullptr) {
    Count& count = state_of(counts_, record);
    ++count.observed;
    if (holds || count.running) change(view, record, holds, value, since);
  }
  /// The tensor's streak so far, if it has one.
  const Streak* current(const Record& record) const;
  /// Forgets everything.
  void clear() { *this = {needed_, least_, to_the_end_}; }

  /// Completes the finding, which starts as the streak's.
  using Describe = std::function<void(const Streak&, Finding&)>;
  /// One finding for each tensor at fault. If none was seen often enough, the verdict has `needs`.
  Verdict verdict(const Describe& describe, const std::string& needs) const;

 private:
  struct Count {
    size_t observed = 0;
    bool running = false;
  };

  void change(const StepView& view, const Record& record, bool holds, double value,
              const Step* since);

  size_t needed_;
  size_t least_;
  bool to_the_end_;
  // These go by tensor. An ended streak is the first that was long enough.
  std::vector<Count> counts_;
  std::vector<Streak> running_;
  std::map<uint32_t, Streak> ended_;
};

}  // namespace tensortap
