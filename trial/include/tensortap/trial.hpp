#pragma once

#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <optional>

#include <tensortap/collection.hpp>
#include <tensortap/fact.hpp>
#include <tensortap/record.hpp>
#include <tensortap/step_reader.hpp>
#include <tensortap/tensor.hpp>
#include <tensortap/trial_errors.hpp>

namespace tensortap {

enum class TrialState : uint8_t {
  /// A writer is alive.
  running,
  /// Every writer closed.
  finished,
  /// A writer died without closing.
  interrupted,
};

/// The enumerator's own name.
std::string_view to_string(TrialState state);

/// `path` with a leading `~` or `~user` replaced by that home directory, as a shell would do.
std::filesystem::path expand_user(const std::filesystem::path& path);

/// Whether a live program holds a Reservation of `directory`, so that a trial may yet appear there.
/// Such a directory opens as a running trial, which may have no worker yet.
bool is_reserved(const std::filesystem::path& directory);

/// Global steps from `begin` up to but without `end`.
struct StepRange {
  int64_t begin = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

/// Narrows `Trial::tensor_names`. A tensor must meet every condition that is set.
struct TensorQuery {
  std::optional<int64_t> step{};
  Mode mode = Mode::global;
  /// At least one must be found in the name.
  std::vector<Pattern> regex{};
  std::optional<std::string> collection{};
};

/// A trial directory, as it stood at the last `refresh`. Reading never writes.
///
/// A call whose answer depends on a damaged file throws DamagedTrial. A trial and its tensors
/// serve one thread at a time.
class Trial {
 public:
  /// Throws Error if `path` holds no trial.
  explicit Trial(const std::filesystem::path& path, StepRange range = {});

  /// Reads what the writers have added.
  void refresh();

  const std::filesystem::path& path() const;
  /// Of one worker, or by default of all together. A departed worker counts as finished.
  TrialState state(const std::string& worker = {}) const;
  /// worker_0, worker_1, ..., and then any others by name.
  std::vector<std::string> workers() const;
  /// The ranks that should have written in the latest job and did not. It is empty while a young
  /// run may still be starting.
  std::vector<std::string> missing_workers() const;
  /// Whether the run was restarted without this worker, so that its steps end early by design.
  bool has_departed(const std::string& worker) const;
  /// What could not be saved or seen.
  std::vector<Note> notes() const;
  /// What the hooks saw the program do, by worker and then in order. Facts of steps that a resumed
  /// run rolled back are left out. Each call reads them from the files.
  std::vector<Fact> facts() const;
  /// The collections that were saved or have members, with `tensor_names` holding the members.
  std::map<std::string, Collection> collections() const;

  /// Every tensor, in the order of first appearance.
  const std::vector<TensorInfo>& tensors() const;
  /// Sorted. Throws InvalidCollectionConfiguration for a collection that does not exist.
  std::vector<std::string> tensor_names(const TensorQuery& query = {}) const;
  bool has_tensor(std::string_view name) const;
  /// Throws TensorUnavailable, with the nearest name.
  Tensor tensor(std::string_view name) const;
  /// The whole model's `Derived::gradient_norm` or `Derived::weight_norm` over time. An empty
  /// `worker` means the first that has it, with shards merged. Throws TensorUnavailable.
  Series series(Quantity quantity, Mode mode = Mode::global, const std::string& worker = {}) const;

  /// The saved steps. Unless asked, it leaves out those that were cut short, and those that a
  /// running worker has yet to pass.
  std::vector<int64_t> steps(Mode mode = Mode::global, bool show_incomplete_steps = false) const;
  /// The modes of the saved steps, but never Mode::global.
  std::vector<Mode> modes() const;
  /// A saved step's mode, numbers and times. Throws StepUnavailable or StepNotYetAvailable.
  Step step(int64_t step, Mode mode = Mode::global) const;

  /// Whether every ranked worker that is still running has passed a saved step. Throws as `step`
  /// does.
  bool passed_by_all(int64_t step, Mode mode = Mode::global) const;

 private:
  friend class JobReader;
  friend class StepReader;
  std::shared_ptr<TrialData> data_;
};

}  // namespace tensortap
