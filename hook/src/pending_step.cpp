#include "pending_step.hpp"

namespace tensortap {
namespace {

constexpr size_t bytes_behind_a_late_record = 640;
constexpr uint32_t dropped = std::numeric_limits<uint32_t>::max();

}  // namespace

size_t PendingStep::bytes() const {
  size_t copies = 0;
  for (const HeldTensor& tensor : held) copies += tensor.copy->bytes();
  return sizeof(*this) + copies + batch.records.capacity() * sizeof(Record) +
         batch.shapes.capacity() * sizeof(int64_t) + late.size() * bytes_behind_a_late_record;
}

bool PendingStep::ready() {
  while (!fences.empty() && fences.back()->done()) fences.pop_back();
  return fences.empty();
}

void PendingStep::write(Writer& writer) {
  const auto attempt = [&](const auto& complete) {
    try {
      return complete();
    } catch (const std::exception& error) {
      writer.lose(batch.step, error.what());
      return false;
    }
  };
  std::map<size_t, std::vector<Measurement>> measurements;
  for (const LateRecord& record : late) {
    if (!attempt(
            [&] { return record.finish(batch.records[record.row], measurements[record.row]); }))
      batch.records[record.row].tensor = dropped;
  }
  for (uint32_t row = 0, place = 0; row < batch.records.size() && !late.empty(); ++row) {
    if (batch.records[row].tensor == dropped) continue;
    if (const auto found = measurements.find(row); found != measurements.end()) {
      for (Measurement& each : found->second)
        batch.measurements.emplace_back(place, std::move(each));
    }
    ++place;
  }
  std::erase_if(batch.records, [](const Record& record) { return record.tensor == dropped; });
  for (const Number& found : overflows) {
    if (attempt([&] { return found.get() != 0; })) batch.step.update = Update::skipped;
  }
  writer.append(batch);
  if (flight_recorder) flight_recorder->add(batch, held);
}

}  // namespace tensortap
