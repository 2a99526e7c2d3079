#pragma once

#include <deque>
#include <unordered_map>

#include <tensortap/hook.hpp>

#include "pipeline.hpp"

namespace tensortap {

/// Turns the tensors of one step after another into records and chunks for the pipeline.
class Recorder {
 public:
  /// With no pipeline, everything is computed and then dropped.
  Recorder(CapturePlan plan, Pipeline* pipeline);

  const CapturePlan& plan() const { return plan_; }
  TensorId declare(TensorInfo info);
  const TensorInfo& info(TensorId id) const { return slots_.at(static_cast<size_t>(id)).info; }
  Request request(TensorId id) const;

  /// Starts on a new step. Until then, records still go to the last one.
  void begin(const Step& step);
  Step& step() { return batch_.step; }

  /// Records `tensor`, divided by `scale`. `extra` brings the fields that only the caller knows.
  void add(TensorId id, const TensorView& tensor, Request request, double scale = 1,
           Record extra = {});
  void add_sparse(TensorId id, const TensorView& values, const TensorView& indices,
                  std::span<const int64_t> shape, double scale);
  /// Sends what has been recorded, if anything.
  void send();

 private:
  struct Slot {
    TensorInfo info;
    CapturePlan::Membership membership{};
    /// Its number in the trial, given when it is first recorded.
    std::optional<uint32_t> number{};
    /// The global step that `parts` and `row` are about.
    int64_t step = -1;
    uint32_t parts = 0;
    size_t row = 0;
  };

  /// Fills in the tensor and part numbers.
  void identify(Slot& slot, Record& record);
  void stage(const Slot& slot, const Record& record, const TensorView& tensor);
  void store(Slot& slot, Record record, std::span<const int64_t> shape);
  void define(const Slot& slot, uint32_t number);

  CapturePlan plan_;
  Pipeline* pipeline_;
  std::deque<Slot> slots_;
  std::unordered_map<std::string, TensorId> ids_;
  uint32_t numbered_ = 0;
  StepBatch batch_;
  uint32_t order_ = 0;
  /// The elements of gradients, which wait for the step's end in case another backward follows.
  std::map<uint32_t, std::vector<Chunk>> held_;
};

}  // namespace tensortap
