#include "pipeline/pending_step.hpp"

namespace tensortap {
namespace {

/// About what a late value's closure, fence and pinned result take.
constexpr size_t bytes_behind_a_late_value = 640;
constexpr uint32_t dropped = std::numeric_limits<uint32_t>::max();

void put(Record& record, const PendingStep::Place& place) {
  record.tensor = place.unless_zero && record.stats.l1 == 0 ? dropped : place.tensor;
  record.order = place.order;
  record.part = place.part;
  record.shape = place.shape;
  record.whole = place.whole ? 1 : 0;
  if (!place.whole) record.element = 0;
}

}  // namespace

void PendingStep::add(const Place& place, const Later<Record>& record,
                      const Later<std::optional<Measurement>>& sample) {
  const auto row = static_cast<uint32_t>(batch.records.size());
  if (record.known()) {
    put(batch.records.emplace_back(record.get()), place);
  } else {
    batch.records.push_back({.tensor = dropped});
    late_.push_back({row, place, record});
    record.add_fences_to(fences_);
  }
  if (sample.known()) return;
  samples_.emplace_back(row, sample);
  sample.add_fences_to(fences_);
}

void PendingStep::add_overflow(const Number& found) {
  overflows_.push_back(found);
  found.add_fences_to(fences_);
}

void PendingStep::add_for_flight_recorder(std::shared_ptr<FlightRecorder> recorder,
                                          std::vector<HeldTensor> tensors) {
  flight_recorder_ = std::move(recorder);
  held_ = std::move(tensors);
  for (const HeldTensor& tensor : held_) {
    if (tensor.copy->fence()) fences_.push_back(tensor.copy->fence());
  }
}

size_t PendingStep::bytes() const {
  size_t copies = 0;
  for (const HeldTensor& tensor : held_) copies += tensor.copy->bytes();
  return sizeof(*this) + copies + batch.records.capacity() * sizeof(Record) +
         batch.shapes.capacity() * sizeof(int64_t) +
         (late_.size() + samples_.size() + losses_.size()) * bytes_behind_a_late_value;
}

bool PendingStep::ready() {
  while (!fences_.empty() && fences_.back()->done()) fences_.pop_back();
  return fences_.empty();
}

void PendingStep::write(Writer& writer) {
  const auto attempt = [&](const auto& get) {
    try {
      get();
    } catch (const std::exception& error) {
      writer.lose(batch.step, error.what());
    }
  };
  for (const LateRecord& late : late_)
    attempt([&] { put(batch.records[late.row] = late.record.get(), late.place); });
  uint32_t gone = 0;
  auto sample = samples_.begin();
  for (uint32_t row = 0; row < batch.records.size(); ++row) {
    const bool kept = batch.records[row].tensor != dropped;
    if (sample != samples_.end() && sample->first == row) {
      attempt([&, &taken = sample->second] {
        const std::optional<Measurement>& measurement = taken.get();
        if (measurement && kept) batch.measurements.emplace_back(row - gone, *measurement);
      });
      ++sample;
    }
    gone += kept ? 0 : 1;
  }
  std::erase_if(batch.records, [](const Record& record) { return record.tensor == dropped; });
  for (const Number& found : overflows_) {
    attempt([&] {
      if (found.get() != 0) batch.step.update = Update::skipped;
    });
  }
  writer.append(batch);
  if (flight_recorder_) flight_recorder_->add(batch, held_);
  for (const Later<Record>& loss : losses_) {
    attempt([&] {
      if (!loss.get().stats.all_finite()) writer.flush();
    });
  }
}

}  // namespace tensortap
