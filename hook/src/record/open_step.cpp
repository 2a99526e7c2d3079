#include "record/open_step.hpp"

namespace tensortap {
namespace {

constexpr uint32_t most_parts_kept_apart = 64;
constexpr size_t most_entries_with_elements = size_t{1} << 17;

Record merged(Record earlier, const Record& later) {
  earlier.stats.merge(later.stats);
  return earlier;
}

}  // namespace

void OpenStep::clear() {
  ++step_;
  order_ = 0;
  entries_.clear();
  unsent_.clear();
  shapes_.clear();
}

void OpenStep::place(Entry& entry, std::span<const int64_t> sizes) {
  entry.shape = static_cast<uint32_t>(shapes_.size());
  entry.sizes = static_cast<uint8_t>(sizes.size());
  shapes_.insert(shapes_.end(), sizes.begin(), sizes.end());
}

bool OpenStep::full() const { return entries_.size() >= most_entries_with_elements; }

void OpenStep::touch(size_t row) {
  if (!std::exchange(entries_[row].unsent, true)) unsent_.push_back(static_cast<uint32_t>(row));
}

size_t OpenStep::add(Entry entry, std::span<const int64_t> sizes) {
  TensorState& state = tensor(entry.id);
  std::optional<uint32_t>& last = state.last_rows.at(entry.counts_only ? 1 : 0);
  if (state.parts >= most_parts_kept_apart && !entry.whole && last && !entries_[*last].whole) {
    Entry& target = entries_[*last];
    target.record.settle();
    const bool first_fault = target.record.known() && target.record.get().stats.all_finite() &&
                             entry.record.known() && !entry.record.get().stats.all_finite();
    if (first_fault) target.order = entry.order;
    target.record = once_known(merged, target.record, entry.record);
  } else {
    entry.part = state.parts++;
    place(entry, sizes);
    last = entries_.size();
    entries_.push_back(std::move(entry));
  }
  touch(*last);
  return *last;
}

void OpenStep::replace(Entry entry, std::span<const int64_t> sizes) {
  const std::optional<uint32_t> row = tensor(entry.id).last_rows[0];
  if (!row) return static_cast<void>(add(std::move(entry), sizes));
  Entry& old = entries_[*row];
  entry.shape = old.shape;
  entry.sizes = old.sizes;
  if (!std::ranges::equal(sizes, sizes_of(old))) place(entry, sizes);
  entry.written = old.written;
  entry.unsent = old.unsent;
  old = std::move(entry);
  touch(*row);
}

void OpenStep::send(PendingStep& step, bool with_chunks,
                    const std::function<bool(const Entry&)>& goes) {
  step.batch.shapes = shapes_;
  step.batch.records.reserve(unsent_.size());
  std::erase_if(unsent_, [&](uint32_t row) {
    Entry& entry = entries_[row];
    if (!entry.dropped && goes && !goes(entry)) return false;
    entry.unsent = false;
    if (entry.dropped) return true;
    const bool holds_back = entry.chunks && !with_chunks;
    if (entry.chunks && with_chunks) std::exchange(entry.chunks, {})->send();
    step.add({static_cast<uint32_t>(entry.id), entry.order, entry.part, entry.shape,
              entry.whole && !holds_back, entry.unless_zero},
             entry.record, entry.sample);
    entry.written = true;
    return true;
  });
}

}  // namespace tensortap
