#pragma once

#include <tensortap/rule.hpp>

namespace tensortap {

/// Consecutive saved steps at which a condition held for one tensor.
struct Streak {
  Step start;
  uint32_t order = 0;
  /// The rule's measure at the start.
  double value = 0;
  size_t length = 0;
};

/// For rules about a lasting condition. A tensor is at fault once the condition has held `needed`
/// times in a row or, in a shorter run, every time and at least `least` times.
class Streaks {
 public:
  Streaks(size_t needed, size_t least) : needed_(needed), least_(std::min(least, needed)) {}

  /// `here` says where a streak would start; its length is ignored.
  void observe(const StepView& view, uint32_t tensor, bool holds, const Streak& here);
  /// The tensor's streak so far, which may have length 0.
  const Streak& current(uint32_t tensor) { return entry(tensor).current; }
  /// Forgets everything.
  void clear() { entries_.clear(); }

  using Describe = std::function<std::string(const std::string& tensor, const Streak&)>;
  /// One finding for each tensor at fault. If none was seen often enough, the verdict has `needs`.
  Verdict verdict(const Describe& describe, const std::string& needs) const;

 private:
  struct Entry {
    std::string name;
    size_t observed = 0;
    Streak current;
    /// The first streak that was long enough, once it has ended.
    std::optional<Streak> ended;
  };

  Entry& entry(uint32_t tensor);

  size_t needed_;
  size_t least_;
  std::vector<Entry> entries_;
};

}  // namespace tensortap
