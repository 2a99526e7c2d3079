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
  Step& step() { return step_; }

  /// Records `tensor`, divided by `scale`. `extra` brings the fields that only the caller knows.
  void add(TensorId id, const TensorView& tensor, Request request, double scale = 1,
           Record extra = {});
  void add_sparse(TensorId id, const TensorView& values, const TensorView& indices,
                  std::span<const int64_t> shape, double scale);
  /// See Hook::claim_gradients.
  std::vector<TensorId> claim_gradients(const std::vector<TensorId>& gradients);
  /// Sends what has been recorded, if anything.
  void send();
  /// Sends the rest, and lets go of the pipeline and its memory.
  void finish();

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

  /// A record on its way into the step.
  struct Entry {
    TensorId id;
    Record record;
    /// A gradient's elements, which wait for the step's end in case another backward follows.
    std::vector<Chunk> held{};
  };

  Slot& slot(TensorId id) { return slots_.at(static_cast<size_t>(id)); }
  /// Fills in the tensor and part numbers.
  void identify(Entry& entry);
  void stage(Entry& entry, const TensorView& tensor);
  void store(Entry entry, std::span<const int64_t> shape);
  void define(const Slot& slot, uint32_t number);

  CapturePlan plan_;
  Pipeline* pipeline_;
  std::deque<Slot> slots_;
  std::unordered_map<std::string, TensorId> ids_;
  uint32_t numbered_ = 0;
  Step step_;
  uint32_t order_ = 0;
  std::vector<Entry> entries_;
  Shape shapes_;
  /// Gradients that the last update left for another optimizer.
  std::map<TensorId, std::pair<Entry, Shape>> unclaimed_;
};

}  // namespace tensortap
