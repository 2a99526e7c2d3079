// The detector of a worker whose copy of a tensor has parted from its peers'.
#pragma once

#include <cmath>

#include "excuses.hpp"

namespace tensortap {

/// Judges each tensor by itself, among the workers whose copies of it were once equal.
class OddWorker {
 public:
  /// Takes a tensor at a training step. Each worker's steps come in order.
  void add(const StepView& view, const Record& record);

  /// The earliest parting. It names the worker that has the fewest others with it.
  std::optional<Finding> parting(const Trial& trial) const;
  /// Whether any copy could be compared with the first rank's.
  bool compared() const { return first_compared_.has_value(); }
  /// Where copies were first compared, if no trainable tensor has ever matched the first rank's.
  std::optional<Finding> never_equal() const;
  /// The tensors of which some copy has never been equal to the first rank's.
  std::vector<Excuse> local_tensors() const;

 private:
  /// A step's number within its mode, and a copy's checksum there.
  using Sighting = std::pair<int64_t, uint64_t>;
  /// One worker's copy of one tensor.
  struct Copy {
    std::optional<uint64_t> first_checksum;
    /// The sum and the l1 norm of its first gradient, over the l2 norm. No factor changes them.
    std::array<double, 2> direction{NAN, NAN};
    /// The first and the last sightings at which it could tell replicas from other copies.
    std::optional<Sighting> first;
    Sighting last;
    /// The last step at which it was equal to the first rank's, or -1.
    int64_t equal_at = -1;
    uint32_t order = 0;
  };
  struct Worker {
    std::string name;
    Mode mode = Mode::train;
    std::vector<Copy> copies;
  };
  /// A copy that was equal to another at one step, and is not at a later one.
  struct Split {
    int64_t step;
    uint32_t order;
    uint32_t tensor;
    size_t worker;
    int64_t equal_at;
    auto operator<=>(const Split&) const = default;
  };

  bool began_with_the_first_ranks_gradient(const Copy& copy, uint32_t tensor) const;
  std::optional<Split> split_among_the_others(const Trial& trial) const;
  Finding blame(const Trial& trial, const Split& split) const;

  std::vector<Worker> workers_;
  std::optional<Split> split_;
  std::optional<Finding> first_compared_;
  bool any_equal_ = false;
  /// By tensor.
  std::map<uint32_t, Excuse> local_;
};

}  // namespace tensortap
