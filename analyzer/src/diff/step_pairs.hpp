#pragma once

#include <set>

#include <tensortap/diff.hpp>

namespace tensortap {

/// Lines up one worker's steps in two trials by mode and number. It gives each step of the first
/// trial and then, unless `options.common` is set, those that only the second has. The trials and
/// the options must outlive it.
class StepPairs {
 public:
  StepPairs(const Trial& first, const Trial& second, const std::string& worker,
            const DiffOptions& options);

  /// Moves to the next pair, or returns false.
  bool next();
  /// The reader of each trial, or null for one that lacks the step.
  const std::array<const StepReader*, 2>& pair() const { return pair_; }

 private:
  using Key = std::pair<Mode, int64_t>;

  /// A reader that stands on its next step, if it has one.
  struct Cursor {
    Cursor(const Trial& trial, const std::string& worker) : reader(trial, worker) { advance(); }
    void advance() { valid = reader.next(); }
    Key key() const { return {reader.step().mode, reader.step().mode_step()}; }

    StepReader reader;
    bool valid = false;
  };

  const StepReader* partner_of(const Key& key);

  const Trial& second_trial_;
  std::string worker_;
  const Scope& scope_;
  bool common_;
  Cursor first_;
  /// Keeps pace with `first_` for as long as the trials take their steps in the same order.
  Cursor second_;
  /// Where they do not, these find the partners, and `matched_` remembers them.
  std::map<Mode, Cursor> by_mode_;
  std::set<Key> matched_;
  std::array<const StepReader*, 2> pair_{};
};

}  // namespace tensortap
