#pragma once

#include <filesystem>
#include <map>

#include <tensortap/collection.hpp>

namespace tensortap {

/// Whether a worker is one of the training job's ranks, and so numbers its steps as the others do.
/// Any other is a side writer.
inline bool is_ranked(std::string_view worker) { return worker.starts_with("worker_"); }

/// Whether the variables of torchrun or MPI give this process a rank.
bool launcher_gave_rank();
/// Whether torchrun or Slurm has started this job again after a failure.
bool launcher_restarted();

/// Which of several workers write.
enum class IncludeWorkers : uint8_t {
  /// Every worker writes `health`, and only worker_0 writes the rest.
  automatic,
  one,
  all,
};

/// Reads "one" or "all". Throws ConfigError.
IncludeWorkers parse_include_workers(std::string_view name);

/// Everything that a hook can be told. With nothing set it saves `health` at every step.
struct HookConfig {
  /// The schedule of collections that have none of their own.
  SaveConfig save_config{};
  /// The form of collections that have none of their own.
  std::optional<ReductionConfig> reduction_config{};
  /// The collections to save. `losses` and `metrics` are saved in any case.
  std::vector<std::string> include_collections{};
  /// Patterns for the collection `default`, which is saved if it has any.
  std::vector<std::string> include_regex{};
  /// Saves the collection `all`.
  bool save_all = false;
  /// The user's own collections, and settings for built-in ones.
  std::map<std::string, Collection, std::less<>> collections{};

  IncludeWorkers include_workers = IncludeWorkers::automatic;
  /// This writer's folder in the trial. If empty, it is `worker_<rank>`, with the rank from the
  /// launcher. Any name of another form is a side writer's, which holds back no step.
  std::string worker{};
  /// How many ranked workers there are.
  int world_size = 1;
  /// The rank came from Slurm's variables alone. Tasks of a sweep have those too, so this worker
  /// saves all that it was asked to, and expects no others.
  bool may_be_alone = false;
  /// Carry on in a directory that already holds this worker's data. A launcher's restart sets it.
  bool resume = false;
  /// Capture, but write nothing.
  bool dry_run = false;
  /// The most memory that data on its way to disk may hold before the training thread waits.
  size_t max_buffer_bytes = size_t{512} << 20;
  /// A cap on this worker's files. It first stops saving elements, and then thins statistics. 0
  /// sets no cap.
  size_t max_trial_bytes = 0;
  /// How long closing waits for a GPU that delivers nothing.
  double device_timeout_seconds = 10;
  /// The collections whose elements are held in memory for the last few steps, and written only
  /// when a NaN or an infinity appears, or on `Hook::dump`.
  std::vector<std::string> flight_recorder{};
  int64_t flight_recorder_steps = 3;

  /// The directory that a JSON configuration names. A directory passed to the hook wins.
  std::filesystem::path out_dir{};
  /// Read from a JSON configuration for the Python hooks; the C++ hook exports nothing.
  bool export_tensorboard = false;
  std::filesystem::path tensorboard_dir{};

  /// The collection of this name, created if need be. It is saved only if it is also included.
  Collection& get_collection(const std::string& name);

  /// Sets `worker` and `world_size`. Throws ConfigError for a rank out of range.
  void set_rank(int rank, int size);
  /// If `worker` is empty, sets the rank from the variables of torchrun, MPI or Slurm, or to 0.
  void find_rank();

  /// Whether this worker saves every included collection, as worker_0 and side writers do.
  bool leads() const {
    return worker == "worker_0" || !is_ranked(worker) ||
           (may_be_alone && include_workers != IncludeWorkers::one);
  }
  /// Whether this worker writes anything but shards.
  bool writes() const { return !dry_run && (leads() || include_workers != IncludeWorkers::one); }

  /// Throws ConfigError for a bad schedule, reduction, pattern or worker. Names of collections are
  /// not checked, since they may be defined until the first step.
  void check() const;

  /// Reads smdebug's JSON configuration. Throws ConfigError, naming the key or the line.
  static HookConfig from_json(std::string_view text);
  /// The same from a file: `path`, or else the one that SMDEBUG_CONFIG_FILE_PATH names.
  static HookConfig from_json_file(std::filesystem::path path = {});
};

}  // namespace tensortap
