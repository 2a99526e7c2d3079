#pragma once

#include <tensortap/writer.hpp>

#include "pipeline/flight_recorder.hpp"

namespace tensortap {

/// Records of one step, some of which a GPU may still be computing.
class PendingStep {
 public:
  /// Where a record stands in its step.
  struct Place {
    uint32_t tensor;
    uint32_t order;
    uint32_t part;
    uint32_t shape;
    bool whole;
    /// The record is left out if it is 0.
    bool unless_zero;
  };

  explicit PendingStep(const Step& step) : batch{step} {}

  void add(const Place& place, const Later<Record>& record,
           const Later<std::optional<Measurement>>& sample);
  /// If `found` is not 0, the step's update was skipped.
  void add_overflow(const Number& found);
  /// If `loss` is not finite, the step is made readable at once.
  void add_loss(const Later<Record>& loss) { losses_.push_back(loss); }
  void add_for_flight_recorder(std::shared_ptr<FlightRecorder> recorder,
                               std::vector<HeldTensor> tensors);

  /// The memory that it holds, pinned results included.
  size_t bytes() const;
  /// Whether `write` would not have to wait.
  bool ready();
  void write(Writer& writer);

  StepBatch batch;

 private:
  struct LateRecord {
    uint32_t row;
    Place place;
    Later<Record> record;
  };

  std::vector<LateRecord> late_;
  std::vector<std::pair<uint32_t, Later<std::optional<Measurement>>>> samples_;
  std::vector<Number> overflows_;
  std::vector<Later<Record>> losses_;
  Fences fences_;
  std::shared_ptr<FlightRecorder> flight_recorder_;
  std::vector<HeldTensor> held_;
};

}  // namespace tensortap
