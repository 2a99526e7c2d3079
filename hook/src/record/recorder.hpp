#pragma once

#include "pipeline/output.hpp"
#include "record/generated_text.hpp"
#include "record/gradient_ledger.hpp"
#include "record/layer_ids.hpp"
#include "record/loss_parts.hpp"
#include "record/loss_scale.hpp"
#include "record/reduce.hpp"

namespace tensortap {

/// Takes each tensor that is handed over through the classes of this folder, and sends each step's
/// records to the output. It never waits for a GPU.
class Recorder {
 public:
  Recorder(CapturePlan plan, const HookConfig& config, Output& output, LossScale& scale);

  TensorRegistry tensors;
  LayerIds layers{tensors};

  /// Starts on a step, for which the plan has been moved. Until then, records join the last one.
  void begin(const Step& step);
  Step& step() { return step_; }
  /// A forward pass begins, which surely `trains` or may not.
  void begin_pass(bool trains);
  /// A layer runs outside any pass. Without autograd, it may be generating text.
  void watch_for_generation(bool possible) {
    if (possible != generated_.holding()) generated_.begin_pass(!possible);
  }
  /// A loss or a backward pass uses the forward pass.
  void score_pass() { generated_.settle(true); }
  GradientLedger& gradients() { return gradients_; }

  /// Records those that are due, in order. One that cannot be read becomes a gap.
  void add(std::span<const Handover> handed);
  /// Records a tensor that the user has handed over, whatever the schedule.
  void add_unscheduled(const Handover& tensor, const Request& request);
  void add_sparse(const Handover& values, const TensorView& indices,
                  std::span<const int64_t> shape);
  void add_scalar(TensorId id, const Number& value, double timestamp);
  /// Returns the number of a loss that is a single number, for `add_loss_gradient`.
  std::optional<uint32_t> add_loss(const Handover& loss, std::string_view node);
  void add_loss_gradient(uint32_t number, const Number& gradient);
  /// Marks the step's update as skipped if `found` is not 0.
  void add_overflow(Number found) { overflows_.push_back(std::move(found)); }

  /// True once: when the run's first non-finite loss is in the step, and has arrived.
  bool take_first_bad_loss();
  /// Drops what the plan, which has been moved to another mode, no longer asks for.
  void apply_plan();
  /// Sends the step as far as it has got, leaving out what a GPU has yet to deliver.
  void send_open_step();
  /// Whether `send_open_step` would add anything, and how many records it has sent of this step.
  bool has_unsent() const { return open_.has_unsent(); }
  size_t records_sent() const { return records_sent_; }
  /// Sends the finished step. One with no records is sent only if `even_empty`.
  void end_step(bool even_empty);
  /// Sends what was added after the step had ended.
  void send_additions() { send(true, false); }

  /// See Hook::dump.
  std::filesystem::path dump();
  /// Lets go of all staging memory, which the pipeline must outlive.
  void release();

 private:
  Number scale_for(Role role) const;
  /// Returns the entry's row, if it went straight into the step as a new part.
  std::optional<size_t> add_one(const Capture& capture, bool scheduled);
  std::optional<size_t> store(Entry entry, std::span<const int64_t> sizes);
  void add_loss_scale();
  void describe_tensors();
  void send(bool ended, bool even_empty);

  Output& output_;
  LossScale& scale_;
  Step step_;
  OpenStep open_;
  GeneratedText generated_{open_};
  GradientLedger gradients_{open_, tensors};
  LossParts loss_parts_;
  Sampler sampler_;
  std::vector<Capture> captures_;
  std::vector<Number> overflows_;
  /// The step's losses that are not known to be finite, until the first bad one has been dealt
  /// with.
  std::vector<Later<Record>> doubtful_losses_;
  bool saw_bad_loss_ = false;
  bool stated_guess_ = false;
  size_t records_sent_ = 0;
  /// Both are null unless the flight recorder is on.
  std::shared_ptr<FlightRecorder> flight_recorder_;
  std::shared_ptr<HostCopy::Pools> held_memory_;
  std::vector<HeldTensor> held_;
};

}  // namespace tensortap
