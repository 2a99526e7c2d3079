// What a trial holds. Step and Record are stored byte for byte; docs/format.md describes them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>

#include <tensortap/reduction_config.hpp>
#include <tensortap/save_config.hpp>
#include <tensortap/stats.hpp>

namespace tensortap {

/// The format that this build writes, and the newest that it reads.
inline constexpr int format_version = 3;

/// How many steps have gone by, in all and in each mode.
struct StepCounters {
  std::array<int64_t, all_modes.size()> by_mode{};

  int64_t& operator[](Mode mode) { return by_mode[static_cast<size_t>(mode)]; }
  int64_t operator[](Mode mode) const { return by_mode[static_cast<size_t>(mode)]; }
  /// How many of them may have trained, in whichever mode the loop names that.
  int64_t trained() const {
    return (*this)[Mode::global] - (*this)[Mode::eval] - (*this)[Mode::predict];
  }
  /// The counters once a step of `mode` has gone by.
  StepCounters after(Mode mode) const {
    StepCounters next = *this;
    ++next[Mode::global];
    if (mode != Mode::global) ++next[mode];
    return next;
  }
};

/// Whether the model was set to train or to evaluate, whatever the step's mode says.
enum class ModuleState : uint8_t { unknown, training, evaluating };

/// What became of a step's optimizer update.
enum class Update : uint8_t { unseen, applied, skipped };

/// One step at which something was saved.
struct Step {
  /// As they stood when the step began, which makes them its numbers.
  StepCounters counters{};
  /// In seconds since the Unix epoch.
  double start_time = 0;
  double seconds = 0;
  Mode mode = Mode::global;
  /// 0 if the step is still open, or if an exception or the end of the program cut it short.
  uint8_t complete = 1;
  ModuleState module_state = ModuleState::unknown;
  Update update = Update::unseen;
  uint32_t reserved = 0;

  int64_t global_step() const { return counters[Mode::global]; }
  int64_t mode_step() const { return counters[mode]; }
  /// Whether a query for `query` sees this step. One for Mode::global sees every step.
  bool in(Mode query) const { return query == Mode::global || query == mode; }
};

/// One tensor at one step. Micro-batches and repeated scalars give several, called parts.
struct Record {
  /// A parameter that asks for no gradient.
  static constexpr uint8_t frozen = 1;
  /// Imported from a tool that kept single statistics. `stats` is empty, and the values are in an
  /// `imported_statistics` measurement.
  static constexpr uint8_t reported = 2;
  /// One worker's piece of a larger tensor. Its shape is followed by that tensor's, and then by the
  /// coordinates at which the piece begins.
  static constexpr uint8_t sharded = 4;
  /// It has measurements. The Writer sets this, so that readers look up only those records.
  static constexpr uint8_t measured = 8;
  /// A gradient to which every backward pass of the step added, since it was never cleared. Only
  /// a few gradients are watched for this.
  static constexpr uint8_t accumulated = 16;
  /// The statistics were withheld, since they would reveal generated text. The record has only the
  /// shape, `count` and the counts of NaNs and infinities; its other statistics are NaN or 0.
  static constexpr uint8_t counts_only = 32;

  /// The tensor's number.
  uint32_t tensor = 0;
  /// The step's row in its file.
  uint32_t step = 0;
  /// The place in the step's order of execution.
  uint32_t order = 0;
  uint32_t part = 0;
  /// Where the `rank` sizes begin in the accompanying list of shapes.
  uint32_t shape = 0;
  /// The number of the file that holds the elements, if `whole` and not `is_inline()`.
  uint32_t value_file = 0;
  StatisticSet requested = 0;
  DType dtype = DType::float32;
  uint8_t rank = 0;
  /// 1 if the elements were saved.
  uint8_t whole = 0;
  /// Any of the flags above.
  uint8_t flags = 0;
  /// The bits of the only element, if `whole` and `is_inline()`.
  uint64_t element = 0;
  /// A scalar's time, in seconds since the Unix epoch; 0 for other tensors.
  double timestamp = 0;
  Stats stats{};

  bool is(uint8_t flag) const { return (flags & flag) != 0; }
  /// How many numbers it has in the list of shapes.
  size_t sizes() const { return size_t{rank} * (is(sharded) ? 3 : 1); }
  /// Whether the record itself has room for the tensor's elements.
  bool is_inline() const {
    return stats.count == 0 || (stats.count == 1 && size_of(dtype) <= sizeof(element));
  }
};

/// Something that a trial lacks, and why.
struct Note {
  enum class Kind : uint8_t {
    /// Capturing or writing failed, or there was no room for everything.
    gap,
    /// The hook has no way to see it.
    not_observed,
  };
  Kind kind = Kind::gap;
  std::string text{};
  /// The first step that it concerns.
  Mode mode = Mode::global;
  StepCounters counters{};
  /// The global number of the last.
  int64_t last_step = 0;
  /// Filled in when reading.
  std::string worker{};
};

}  // namespace tensortap
