#include "write/table_builder.hpp"

#include <bit>

#include "format/catalog.hpp"

namespace tensortap {
namespace {

constexpr Roles model_roles{Role::weight, Role::bias, Role::gradient};

/// Sums of narrow floats carry float32's precision at best, and their further bits would take a
/// quarter of the disk space. All bits stay where the spread is far below the mean, because merging
/// parts needs them.
void drop_noise_bits(Record& record) {
  Stats& stats = record.stats;
  if (!is_floating(record.dtype) || record.dtype == DType::float64 ||
      stats.abs_deviation * static_cast<double>(stats.count) * 8 <= stats.l1) {
    return;
  }
  constexpr uint64_t unit = uint64_t{1} << (52 - 24);
  for (double* field : {&stats.sum, &stats.l1, &stats.deviation, &stats.abs_deviation}) {
    *field = std::bit_cast<double>((std::bit_cast<uint64_t>(*field) + unit / 2) & ~(unit - 1));
  }
}

}  // namespace

void TableBuilder::define(uint32_t number, const TensorInfo& info) {
  definitions_.resize(std::max<size_t>(definitions_.size(), number + 1));
  Definition& definition = definitions_[number];
  definition.info = info;
  if (definition.stored) tables_.catalog += catalog_line::tensor(*definition.stored, info);
}

bool TableBuilder::is_new(const Step& step) const {
  return tables_.steps.empty() || tables_.steps.back().global_step() != step.global_step();
}

void TableBuilder::add(const StepBatch& batch, const std::vector<bool>& kept,
                       AttemptWriter& attempt) {
  std::vector<Record>& records = tables_.records;
  const bool again = !is_new(batch.step);
  if (again) {
    attempt.journal().restate(batch.step);
  } else {
    tables_.steps.push_back(batch.step);
    unindexed_row_ = records.size();
    last_step_rows_.clear();
  }
  std::vector<std::optional<size_t>> rows(batch.measurements.empty() ? 0 : batch.records.size());
  for (size_t place = 0; place < batch.records.size(); ++place) {
    if (!kept.empty() && !kept[place]) continue;
    Record record = batch.records[place];
    record.flags &= ~Record::measured;
    if (record.whole != 0 && !record.is_inline()) attempt.link_values(record, batch.step);
    drop_noise_bits(record);
    renumber(record, batch.shapes);
    const size_t row = again ? row_for(record) : records.size();
    if (!rows.empty()) rows[place] = row;
    if (row < records.size()) {
      record.flags |= records[row].flags & Record::measured;
      attempt.journal().restate(row, record);
    } else {
      records.push_back(record);
    }
  }
  for (const auto& [place, measurement] : batch.measurements) {
    if (const std::optional<size_t> row = rows.at(place))
      add_measurement(measurement, records[*row]);
  }
}

void TableBuilder::renumber(Record& record, std::span<const int64_t> shapes) {
  Definition& definition = definitions_.at(record.tensor);
  if (!definition.stored) {
    tables_.catalog += catalog_line::tensor(stored_tensors_, definition.info);
    definition.stored = stored_tensors_++;
  }
  if (record.is(Record::sharded) && model_roles.has(definition.info.role) &&
      !std::exchange(sharded_model_, true)) {
    tables_.catalog += catalog_line::sharded_model();
  }
  // A tensor seldom changes shape, so its last one is tried first.
  const auto shape = shapes.subspan(record.shape, record.sizes());
  std::vector<int64_t>& stored = tables_.shapes;
  if (definition.shape + shape.size() > stored.size() ||
      !std::equal(shape.begin(), shape.end(), stored.begin() + definition.shape)) {
    definition.shape = static_cast<uint32_t>(stored.size());
    stored.insert(stored.end(), shape.begin(), shape.end());
  }
  record.tensor = *definition.stored;
  record.step = static_cast<uint32_t>(tables_.steps.size() - 1);
  record.shape = definition.shape;
}

size_t TableBuilder::row_for(const Record& record) {
  const std::vector<Record>& records = tables_.records;
  if (unindexed_row_ > records.size()) {  // A failed write has taken rows back.
    last_step_rows_.clear();
    unindexed_row_ =
        std::ranges::lower_bound(records, record.step, {}, &Record::step) - records.begin();
  }
  for (size_t& row = unindexed_row_; row < records.size(); ++row)
    last_step_rows_[{records[row].tensor, records[row].part}] = row;
  const auto found = last_step_rows_.find({record.tensor, record.part});
  return found == last_step_rows_.end() ? records.size() : found->second;
}

void TableBuilder::add_measurement(const Measurement& measurement, Record& record) {
  std::vector<double>& payloads = tables_.payloads;
  record.flags |= Record::measured;
  tables_.measurements.push_back({record.step, record.tensor, record.part, measurement.kind,
                                  static_cast<uint32_t>(payloads.size()),
                                  static_cast<uint32_t>(measurement.values.size())});
  payloads.insert(payloads.end(), measurement.values.begin(), measurement.values.end());
}

}  // namespace tensortap
