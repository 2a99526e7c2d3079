#include "read/shard_table.hpp"

namespace tensortap {

void ShardTable::fill(TrialData& data, std::span<const Step> steps) {
  std::map<StepKey, std::vector<Entry>> added;
  std::vector<std::pair<const Step*, std::vector<Entry>*>> work;
  for (const Step& step : steps) {
    if (has(step)) continue;
    const auto [row, is_new] = added.try_emplace(key_of(step));
    if (is_new) work.emplace_back(&step, &row->second);
  }
  for (WorkerLog* worker : data.select()) {
    if (!worker->ranked()) continue;
    for (const auto& [step, row] : work) {
      const std::optional<Stretch> found = same_step(*worker, *step);
      if (!found) continue;
      cursor_.move_to(*worker, *found);
      row->reserve(columns_.size());
      for (const Record& record : cursor_.records()) {
        if (record.is(Record::sharded)) add_shard(record, *row);
      }
    }
  }
  rows_.merge(added);
}

void ShardTable::add_shard(const Record& record, std::vector<Entry>& row) {
  Column& column = columns_.try_emplace(record.tensor, Column{columns_.size()}).first->second;
  if (row.size() <= column.number) row.resize(column.number + 1);
  Entry& entry = row[column.number];
  const ShardPlace place(cursor_.segment(), record);
  if (entry.first_holder == nullptr) entry = {&cursor_.worker(), place.whole_elements};
  if (!place.start || place.whole_elements != entry.size) return;
  if (place.elements > 0) {
    const size_t shard =
        column.shards.try_emplace(*place.start, column.shards.size()).first->second;
    entry.counted.resize(column.shards.size());
    if (entry.counted[shard] || place.elements > entry.size - entry.sum.elements) return;
    entry.counted[shard] = true;
  }
  entry.sum.add(record, place.elements, cursor_.measurement(record, MeasurementKind::update_size));
}

const ShardTable::Entry* ShardTable::find(const Step& step, uint32_t tensor) const {
  const auto row = rows_.find(key_of(step));
  const auto column = columns_.find(tensor);
  if (row == rows_.end() || column == columns_.end() || column->second.number >= row->second.size())
    return nullptr;
  const Entry& entry = row->second[column->second.number];
  return entry.first_holder != nullptr ? &entry : nullptr;
}

}  // namespace tensortap
