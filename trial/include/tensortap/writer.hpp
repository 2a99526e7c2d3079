#pragma once

#include <filesystem>
#include <memory>

#include <tensortap/codec.hpp>
#include <tensortap/collection.hpp>
#include <tensortap/fact.hpp>
#include <tensortap/measurement.hpp>
#include <tensortap/record.hpp>

namespace tensortap {

/// Throws ConfigError unless a trial can hold `name`, a tensor's or a collection's, exactly.
void check_name(const std::string& name);

struct WriterOptions {
  std::string worker = "worker_0";
  /// Start a new attempt if the directory already holds this worker's data.
  bool resume = false;
  /// How many ranks write, counted from worker_0. Readers expect each of them.
  int writers = 1;
  /// See HookConfig::max_trial_bytes.
  size_t max_bytes = 0;
  /// A journal that has this many records is sealed into a stats file.
  size_t segment_records = size_t{1} << 18;
  /// How many ranks the job has, and at least `writers`. With 0 the worker may be alone: no other
  /// is expected, refused or hidden on its account. So it is with a rank outside the world.
  int world_size = 1;
};

/// Holds a directory for a Writer that will be made later, once the worker's rank is known.
class Reservation {
 public:
  /// Makes the directory, but no worker's folder. Throws what Writer's constructor would.
  Reservation(const std::filesystem::path& directory, const WriterOptions& options);
  /// Removes the folders that it made, if they are empty and this is not a forked child.
  ~Reservation();
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Which record a tensor's elements belong to, and how they are cut.
struct ValueHeader {
  int64_t global_step;
  uint32_t tensor;
  uint32_t part;
  DType dtype;
  ChunkGrid grid;
};

/// A step's records in order of execution. Their `shape` fields point into `shapes`.
struct StepBatch {
  Step step{};
  std::vector<Record> records{};
  std::vector<int64_t> shapes{};
  /// Each with the place in `records` of the record that it belongs to.
  std::vector<std::pair<uint32_t, Measurement>> measurements{};
};

/// Writes one worker's folder of a trial, on one thread at a time.
///
/// No write throws. If one fails, the writer warns once, drops what it could
/// not store, records the gap and carries on. Destroying it without `close` is like a crash.
class Writer {
 public:
  /// Throws Error, leaving the disk as it was, if the directory is a URL, unwritable or in use, or
  /// if it holds this worker's data or another job's and `resume` is not set.
  explicit Writer(const std::filesystem::path& directory, WriterOptions options = {});
  ~Writer();
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  /// Where the numbering of steps carries on: zeros, unless this attempt resumes another. All
  /// ranks of a restarted job get the same counters, here and from `rewind`.
  StepCounters first_counters() const;
  /// Makes the next training step number `step`, hides what earlier attempts saved from there on,
  /// and returns the counters to carry on from. Call it before any step.
  StepCounters rewind(int64_t step);

  /// Names a tensor before its first use. Repeating a number redefines it. A tensor that never
  /// gets a record is left out of the trial.
  void define(uint32_t number, const TensorInfo& info);
  void describe(const Collection& collection);
  void note(const Note& note);
  void state(const Fact& fact);

  /// Stores one encoded chunk. A tensor's chunks come together, in order, before its record.
  void write_chunk(const ValueHeader& header, int64_t chunk, EncodedChunk encoded);
  /// Encodes and stores all of a tensor's chunks on this thread.
  void write_value(const ValueHeader& header, const TensorView& tensor);
  /// Adds a step. If it is the last one again, its row is restated, and a record replaces any
  /// earlier one of the same tensor and part, which must not have stored elements. That record's
  /// measurements stay until others of the same kind replace them.
  void append(const StepBatch& batch);

  /// Says that the next chunk will not come. That costs the open values file.
  void lose_value(const std::string& cause);
  /// Records that part of a step was lost before it got here.
  void lose(const Step& step, const std::string& cause);

  /// Makes everything appended so far readable, or returns false between a tensor's chunks.
  bool flush();
  /// The same, but lets a young values file grow, so that there is about one a second at most.
  void flush_if_due();
  /// Why something was lost, or "" if nothing has been.
  std::string failure() const;
  /// Marks the attempt finished, and returns `failure()`.
  std::string close(const StepCounters& counters);
  /// Makes destruction remove everything that this writer created.
  void discard();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tensortap
