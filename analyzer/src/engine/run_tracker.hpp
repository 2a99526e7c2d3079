#pragma once

#include <set>

#include <tensortap/step_view.hpp>

namespace tensortap {

/// How much of one worker's run was saved.
struct StepCounts {
  std::optional<Step> last;
  int64_t saved = 0;
  int64_t training = 0;
  /// By role, the training steps that have a tensor in it.
  std::map<Role, int64_t> with;
  /// The steps at which a tensor lacked some of its shards.
  int64_t short_of_shards = 0;
};

/// Follows one worker's steps, and keeps the RunState and StepLayout that rules share up to date.
class RunTracker {
 public:
  RunTracker(const Trial& trial, std::string worker)
      : trial_(trial), tensors_(trial.tensors()), worker_(std::move(worker)) {}

  /// Takes in what the hook has stated about the run.
  void learn(std::span<const Fact> facts);
  /// Takes in the step on which `job` stands. The view is valid until `job` moves.
  StepView view_of(const JobReader& job);

  const std::string& worker() const { return worker_; }
  const StepCounts& counts() const { return counts_; }

 private:
  /// What the tracker remembers of one tensor.
  struct Memory {
    /// Of a gradient, the tensor that it is the gradient of, or -1.
    int32_t source = -1;
    /// Parameters whose names differ only in their numbers are a family, with their gradients.
    uint32_t family = 0;
    /// The last step with a gradient for it, counted in steps that had gradients, or 0.
    int64_t trained_at = 0;
    /// It has had no gradient since a step at which another of its family had one.
    bool passed_over = false;
  };
  /// The course of a loss or a learning rate.
  struct Course {
    double first;
    double last;
    double peak;
  };

  void read_catalog();
  void lay_out(std::span<const Record> records);
  void follow_losses(const StepView& view);
  void follow_optimizers(const StepView& view);
  void follow_routing(const StepView& view);
  void find_starved(const StepView& view);
  void follow_target(const StepView& view);
  void count(const StepView& view);

  const Trial& trial_;
  const std::vector<TensorInfo>& tensors_;
  std::string worker_;
  RunState run_;
  StepLayout layout_;
  StepCounts counts_;
  /// The tensor in each row of the layout.
  std::vector<uint32_t> laid_out_;
  // These go by tensor.
  std::vector<Memory> memories_;
  std::map<uint32_t, Course> courses_;
  /// By family: the last step at which a member had a gradient, counted as in Memory.
  std::vector<int64_t> trained_at_;
  int64_t steps_with_gradients_ = 0;
  std::set<uint32_t> routed_families_;
  /// The optimizers of the first step that had a learning rate.
  std::set<std::string, std::less<>> first_optimizers_;
  /// How the names of the target models' weights begin, and their first checksum.
  std::set<std::string> target_prefixes_;
  std::optional<uint64_t> target_checksum_;
};

}  // namespace tensortap
