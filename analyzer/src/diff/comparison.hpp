#pragma once

#include <tensortap/diff.hpp>
#include <tensortap/job_reader.hpp>

namespace tensortap {

/// Compares each step of one trial with the same step of another. It serves both `diff` and the
/// rule similar_across_runs. The trials and the options must outlive it.
class Comparison {
 public:
  Comparison(const Trial& first, const Trial& second, const DiffOptions& options);

  /// Compares the first trial's steps that it has not seen. Once that trial has been refreshed
  /// there may be more.
  void catch_up();
  /// Notes the workers and steps that only one of the trials has.
  void find_lone_steps();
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
    /// Whether its values were ever compared, and whether they were ever withheld.
    bool compared = false;
    bool withheld = false;
    std::optional<Difference> difference{};
    /// Whether `difference` is one of merged shards, and so of no single worker.
    bool merged = false;
  };

  void index_tensors(size_t side);
  Slot& slot_of(size_t side, const Record& record) {
    return slots_[slot_numbers_[side][record.tensor]];
  }
  void compare_step();
  /// Notes what keeps one trial's current step from being compared in full.
  void check_step(size_t side);
  bool is_comparable(const Slot& slot);
  void compare(Slot& slot, Growth& growth);
  void add_growth(const Growth& growth);
  void find_lone_step(size_t side, const std::string& worker);
  /// Notes that only the trial numbered `side` has `what`, which is the tensor of `record` if one
  /// is given. Of each `what`, the earliest is kept.
  void add_missing(size_t side, const std::string& what, const std::string& worker,
                   const Step& step, const Record* record = nullptr);
  /// Keeps the first obstacle.
  void obstruct(size_t side, const std::string& why);

  std::array<const Trial*, 2> trials_;
  const DiffOptions& options_;
  std::array<JobReader, 2> jobs_;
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
