#pragma once

#include <functional>

#include <tensortap/writer.hpp>

#include "flight_recorder.hpp"

namespace tensortap {

/// A record that lacks something from a GPU.
struct LateRecord {
  /// Fills it in, and returns whether to keep it.
  using Finish = std::function<bool(Record&, std::vector<Measurement>&)>;
  size_t row;
  Finish finish;
};

/// A step's records, which are complete once its fences have passed.
struct PendingStep {
  StepBatch batch;
  std::vector<LateRecord> late{};
  /// If any is not 0, the update was skipped.
  std::vector<Number> overflows{};
  std::vector<std::shared_ptr<Fence>> fences{};
  /// What goes to the flight recorder, if there is one.
  std::shared_ptr<FlightRecorder> flight_recorder{};
  std::vector<HeldTensor> held{};

  /// The memory that it holds, pinned results included.
  size_t bytes() const;
  /// Whether `write` would not have to wait.
  bool ready();
  void write(Writer& writer);
};

}  // namespace tensortap
