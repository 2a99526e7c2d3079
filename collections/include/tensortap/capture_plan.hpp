#pragma once

#include <tensortap/hook_config.hpp>

namespace tensortap {

/// What is to be saved of one tensor at one step.
struct Request {
  bool due = false;
  /// The elements, and not only their statistics.
  bool whole = false;
  /// The statistics that were asked for by name.
  StatisticSet statistics = 0;
  /// The flight recorder wants the elements.
  bool held = false;

  /// The union of the two.
  Request& operator|=(const Request& other) {
    return *this = {due || other.due, whole || other.whole, statistics | other.statistics,
                    held || other.held};
  }
};

/// A configuration with every default and precedence settled. It answers what is due at a step.
class CapturePlan {
 public:
  /// Which of the saved and held collections a tensor is in.
  using Membership = std::vector<uint16_t>;

  /// Throws ConfigError for a bad setting, InvalidCollectionConfiguration for a bad collection.
  explicit CapturePlan(HookConfig config);

  /// The saved collections, each with a schedule for every mode.
  const std::vector<Collection>& saved() const { return saved_; }
  /// The user's own collections that select tensors but are not included.
  std::vector<std::string> unused() const;

  /// Adds to `tensor.collections` every collection that contains it.
  Membership enrol(TensorInfo& tensor) const;

  /// Moves to `step`, counted within `mode`. The calls below answer for that step.
  void move_to(Mode mode, int64_t step);
  /// Makes what is due at this step of another mode due as well, while a step's mode is undecided.
  void add_step(Mode mode, int64_t step);
  /// The roles of which some tensor may be due.
  Roles due_roles() const { return due_roles_; }
  /// The union of what the tensor's due collections ask of this worker. Of a shard, they all ask.
  Request request(const Membership& membership, Role role, bool sharded = false) const;
  /// For a tensor that the user hands over for `collection`: whole and always, unless that
  /// collection has a schedule or reductions of its own.
  Request custom_request(const std::string& collection) const;

 private:
  struct Entry {
    std::string name;
    std::array<SaveConfigMode, all_modes.size()> schedules;
    Roles roles;
    /// `due` is for the current step; the rest never changes.
    Request request;
    /// Whether this worker writes it.
    bool own = true;
  };

  std::set<std::string> included_names() const;
  const Collection& find(const std::string& name) const;
  void include(const std::string& name);
  void hold(const std::string& name);

  HookConfig config_;
  std::vector<Collection> saved_;
  std::vector<Entry> entries_;
  Mode mode_ = Mode::global;
  int64_t step_ = 0;
  Roles due_roles_;
};

}  // namespace tensortap
