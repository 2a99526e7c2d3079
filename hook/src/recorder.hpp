#pragma once

#include <deque>
#include <unordered_map>

#include <tensortap/hook.hpp>

#include "pipeline.hpp"
#include "sampler.hpp"

namespace tensortap {

/// A tensor that is due, and all that is needed to record it.
struct Capture {
  Handover tensor;
  Request request;
  /// See LossScale::value.
  Number scale{};
  double timestamp = 0;
};

/// Turns the tensors of one step after another into records and chunks for the pipeline.
/// It never waits for a GPU: what is not known yet, the pipeline fills in.
class Recorder {
 public:
  Recorder(CapturePlan plan, const HookConfig& config);

  /// Until this is called, everything is computed and then dropped.
  void write_to(Pipeline& pipeline);

  const CapturePlan& plan() const { return plan_; }
  TensorId declare(TensorInfo info);
  const TensorInfo& info(TensorId id) const { return slots_.at(static_cast<size_t>(id)).info; }
  Request request(TensorId id, bool sharded) const;

  /// Starts on a new step. Until then, records still go to the last one.
  void begin(const Step& step);
  Step& step() { return step_; }

  /// Records the tensors in order. Those that share a GPU and a stream share a launch.
  void add(std::span<const Capture> captures);
  void add_sparse(const Capture& values, const TensorView& indices, std::span<const int64_t> shape);
  /// Records a float64 of this shape. With `unless_zero`, a 0 is left out.
  void add_number(TensorId id, const Number& number, std::span<const int64_t> shape,
                  double timestamp, bool unless_zero = false);
  /// Marks the step's update as skipped if `found` is not 0.
  void add_overflow(Number found) { overflows_.push_back(std::move(found)); }
  /// Says how large a gradient was when a backward pass began.
  void add_old_gradient(TensorId id, Number size) {
    old_gradients_.emplace_back(id, std::move(size));
  }
  /// See Hook::claim_gradients.
  std::vector<TensorId> claim_gradients(const std::vector<TensorId>& gradients);

  /// Sends what has been recorded. A step with no records is sent only if `even_empty`.
  void send(bool even_empty = false);
  /// See Hook::dump.
  std::filesystem::path dump();
  /// Sends the rest, and lets go of the pipeline and its memory.
  void finish();

 private:
  struct Slot {
    TensorInfo info;
    CapturePlan::Membership membership{};
    /// Whether the writer has been told of it.
    bool defined = false;
    /// The global step that `parts` and `row` are about.
    int64_t step = -1;
    uint32_t parts = 0;
    size_t row = 0;
  };

  /// A record on its way into the step.
  struct Entry {
    TensorId id;
    Record record;
    /// Completes the record, once `fence` has passed.
    LateRecord::Finish finish{};
    std::shared_ptr<Fence> fence{};
    /// A gradient's elements, which wait for the step's end in case another backward follows.
    std::unique_ptr<HeldChunks> held{};

    /// Has `more` follow `finish`. A `later` fence must lie on the same stream.
    void then(LateRecord::Finish more, std::shared_ptr<Fence> later = {});
  };

  Slot& slot(TensorId id) { return slots_.at(static_cast<size_t>(id)); }
  void add_one(const Capture& capture, const std::optional<PendingStats>& pending);
  /// Fills in the tensor and part numbers.
  void identify(Entry& entry);
  /// Adds what samples and old gradients show.
  void annotate(Entry& entry, const TensorView& tensor);
  /// Gets the statistics, and the elements if they are wanted, or arranges to.
  void read(Entry& entry, const Capture& capture, const std::optional<PendingStats>& pending);
  void stage(Entry& entry, const Capture& capture, std::optional<StatsPass>& pass);
  /// `sizes` is the record's shape and, for a shard, two more lists of that length.
  void store(Entry entry, std::span<const int64_t> sizes);
  void define(TensorId id);

  CapturePlan plan_;
  Pipeline* pipeline_ = nullptr;
  std::deque<Slot> slots_;
  std::unordered_map<std::string, TensorId> ids_;
  Step step_;
  uint32_t order_ = 0;
  std::vector<Entry> entries_;
  Shape shapes_;
  std::vector<Number> overflows_;
  std::vector<std::pair<TensorId, Number>> old_gradients_;
  Sampler sampler_;
  /// Both are null unless the flight recorder is on.
  std::shared_ptr<FlightRecorder> flight_recorder_;
  std::shared_ptr<HostCopy::Pools> held_memory_;
  std::vector<HeldTensor> held_;
  /// Gradients that the last update left for another optimizer.
  std::map<TensorId, std::pair<Entry, Shape>> unclaimed_;
};

}  // namespace tensortap
