#pragma once

#include <deque>

#include <tensortap/hook_config.hpp>
#include <tensortap/writer.hpp>

#include "record/host_copy.hpp"
#include "record/later.hpp"

namespace tensortap {

/// A tensor's elements at one step, with the record and sizes that describe them.
struct HeldTensor {
  Record record;
  Shape sizes;
  /// The loss scale, for a gradient.
  Number scale;
  std::shared_ptr<HostCopy> copy;
};

/// Keeps the elements of some tensors for the last few steps, and writes them as a small trial of
/// their own. Only the writing thread calls it.
class FlightRecorder {
 public:
  explicit FlightRecorder(const HookConfig& config);

  void define(uint32_t number, const TensorInfo& info) { infos_[number] = info; }
  /// Adds to the step, and forgets the oldest steps beyond the limits. The first batch that shows a
  /// NaN or an infinity causes a dump. If its step was still open, the dump is written again when
  /// the step ends.
  void add(const StepBatch& batch, const std::vector<HeldTensor>& tensors);
  /// Writes what it holds, and then `open`, which belongs to the unfinished `step`. Returns the new
  /// trial's directory. Throws Error.
  std::filesystem::path dump(const Step& step, const std::vector<HeldTensor>& open) const;

 private:
  struct HeldStep {
    Step step;
    std::vector<HeldTensor> tensors;
  };

  struct EarlyDump {
    int64_t step;
    std::filesystem::path directory;
  };

  void dump_at_first_fault(const StepBatch& batch);
  void replace_dump(const std::filesystem::path& directory) const;
  bool shows_fault(const Step& step, const Record& record) const;
  void forget_old_steps();
  void write(Writer& writer, const HeldStep& held) const;

  std::filesystem::path folder_;
  std::string worker_;
  size_t most_steps_;
  size_t most_bytes_;
  std::map<uint32_t, TensorInfo> infos_;
  std::deque<HeldStep> steps_;
  size_t bytes_ = 0;
  bool triggered_ = false;
  std::optional<EarlyDump> early_dump_;
  bool cramped_ = false;
};

}  // namespace tensortap
