#pragma once

#include "pipeline/pipeline.hpp"
#include "record/sampler.hpp"
#include "record/tensor_registry.hpp"

namespace tensortap {

/// One tensor's record, on its way into a step.
struct Entry {
  TensorId id;
  /// All but the record's place in the step, which the fields below give.
  Later<Record> record;
  Sampler::Taken sample{};
  /// A gradient's elements. They wait for the step's end, since another backward pass may follow.
  std::unique_ptr<HeldChunks> chunks{};
  uint32_t order = 0;
  uint32_t part = 0;
  /// Where its sizes begin in the step's list, and how many there are.
  uint32_t shape = 0;
  uint8_t sizes = 0;
  bool whole = false;
  /// The schedule asked for it, and the user did not hand it over.
  bool scheduled = true;
  bool counts_only = false;
  /// It is left out if it turns out to be 0.
  bool unless_zero = false;
  /// Some version of it has gone to the writer, and so cannot be taken back.
  bool written = false;
  bool dropped = false;
  /// It is new or has changed since it was last sent.
  bool unsent = false;
};

/// The entries of the present step. They stay after it has ended, since the user may add more.
class OpenStep {
 public:
  /// Empties it for the next step.
  void clear();
  uint32_t next_order() { return order_++; }
  std::span<const int64_t> sizes_of(const Entry& entry) const {
    return std::span(shapes_).subspan(entry.shape, entry.sizes);
  }

  /// How many parts the tensor has so far.
  uint32_t parts(TensorId id) { return tensor(id).parts; }
  /// Whether the step has so many entries that it takes no more elements.
  bool full() const;
  /// Adds the tensor's next part, and returns its row. Past a limit, an entry without elements is
  /// merged into the one before, so that a step of any length takes bounded memory.
  size_t add(Entry entry, std::span<const int64_t> sizes);
  /// Makes the entry the tensor's only one.
  void replace(Entry entry, std::span<const int64_t> sizes);

  std::span<Entry> entries() { return entries_; }
  /// Has the entry in this row sent again.
  void touch(size_t row);

  /// Moves into `step` the unsent entries for which `goes` is true. With `with_chunks`, their held
  /// chunks go to the pipeline first; otherwise they count as statistics, and are sent again later.
  void send(PendingStep& step, bool with_chunks, const std::function<bool(const Entry&)>& goes);
  bool has_unsent() const { return !unsent_.empty(); }

 private:
  struct TensorState {
    uint64_t step = 0;
    uint32_t parts = 0;
    /// The last row with full statistics, and the last with counts alone.
    std::array<std::optional<uint32_t>, 2> last_rows{};
  };

  void place(Entry& entry, std::span<const int64_t> sizes);
  TensorState& tensor(TensorId id) {
    TensorState& state = at_id(tensors_, id);
    if (state.step != step_) state = {step_};
    return state;
  }

  uint64_t step_ = 1;
  uint32_t order_ = 0;
  std::vector<Entry> entries_;
  std::vector<uint32_t> unsent_;
  Shape shapes_;
  std::vector<TensorState> tensors_;
};

}  // namespace tensortap
