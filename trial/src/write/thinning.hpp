#pragma once

#include <functional>
#include <set>

#include <tensortap/writer.hpp>

namespace tensortap {

/// Chooses the records that are saved while room for statistics runs out.
///
/// Nobody knows how long the run will last, so the interval between a tensor's saved steps doubles
/// again and again as the room shrinks. Losses begin to be thinned only once all else has stopped.
/// The first steps with a NaN or an infinity are saved whole, however little room there is.
class Thinning {
 public:
  /// Whether anything is thinned when this share of the room is left.
  static bool begins_at(double share_left);

  /// For each record of `batch`, whether to save it. `role_of` takes a tensor's number.
  std::vector<bool> choose(const StepBatch& batch, double share_left,
                           const std::function<Role(uint32_t)>& role_of);
  /// Once losses are being thinned, only the first fact of each kind is saved.
  bool keeps(const Fact& fact, double share_left);

 private:
  struct History {
    /// The last step that was saved: its global number, and the number of the last in each mode.
    int64_t global_step = -1;
    std::array<std::optional<int64_t>, all_modes.size()> mode_steps{};
    /// How many steps were saved whole because this tensor was not finite.
    int non_finite_steps = 0;
  };
  History& history(uint32_t tensor);
  /// Whether the batch has a NaN or an infinity that is new enough to be worth a whole step.
  bool shows_a_new_fault(const StepBatch& batch, const std::function<Role(uint32_t)>& role_of);

  std::vector<History> tensors_;
  /// The global number of the last step that was saved whole, and how many have been.
  int64_t whole_step_ = -1;
  int whole_steps_ = 0;
  std::set<std::string> fact_kinds_;
};

}  // namespace tensortap
