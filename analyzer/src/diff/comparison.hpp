#pragma once

#include <tensortap/diff.hpp>

namespace tensortap {

/// Builds a Diff from pairs of steps, one worker's after another's. It serves both `diff` and the
/// rule similar_across_runs. The trials and the options must outlive it.
class Comparison {
 public:
  Comparison(const Trial& first, const Trial& second, const DiffOptions& options);

  /// Takes what StepPairs gives.
  void add(const std::string& worker, const std::array<const StepReader*, 2>& pair);
  /// Notes that only the trial numbered `side` has `what`, which is the tensor of `record` if one
  /// is given. Of each `what`, the earliest is kept.
  void add_missing(size_t side, const std::string& what, const std::string& worker,
                   const Step& step, const Record* record = nullptr);
  /// As of the steps so far.
  Diff result() const;

 private:
  /// A tensor of either trial.
  struct Slot {
    std::string name;
    bool wanted = false;
    /// Each trial's record at this step.
    std::array<const Record*, 2> records{};
    /// Whether each trial has ever had a record that the other lacked.
    std::array<bool, 2> alone{};
    std::optional<Difference> difference{};
  };

  void index_tensors(size_t side);
  void compare(Slot& slot, const std::string& worker, const std::array<const StepReader*, 2>& pair,
               Growth& growth);
  void add_growth(const std::string& worker, const Growth& growth);

  std::array<const Trial*, 2> trials_;
  const DiffOptions& options_;
  std::vector<Slot> slots_;
  std::map<std::string, size_t> slots_by_name_;
  /// For each trial, by tensor.
  std::array<std::vector<size_t>, 2> slot_numbers_;
  std::map<std::string, Difference> missing_;
  /// The earliest difference, which `diff_.growth` follows, and the steps compared since.
  std::optional<Finding> earliest_;
  size_t steps_since_ = 0;
  Diff diff_;
};

}  // namespace tensortap
