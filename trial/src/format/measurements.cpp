#include "format/measurements.hpp"

#include <algorithm>
#include <cmath>

namespace tensortap {

void merge_measurement(MeasurementKind kind, std::vector<double>& values, int64_t count,
                       std::span<const double> next, int64_t next_count) {
  if (next.empty()) return;
  if (values.empty() || kind == MeasurementKind::imported_statistics) {
    values.insert(values.end(), next.begin(), next.end());
    return;
  }
  const double total = static_cast<double>(count) + static_cast<double>(next_count);
  const double share = total > 0 ? static_cast<double>(next_count) / total : 0.5;
  for (size_t i = 0; i < std::min(values.size(), next.size()); ++i) {
    values[i] = kind == MeasurementKind::update_size
                    ? std::hypot(values[i] * std::sqrt(1 - share), next[i] * std::sqrt(share))
                    : std::lerp(values[i], next[i], share);
  }
}

bool is_well_formed(MeasurementKind kind, std::span<const double> values) {
  switch (kind) {
    case MeasurementKind::update_size:
      return values.size() == 1;
    case MeasurementKind::inactive_units:
      return values.size() == activity_levels.size();
    case MeasurementKind::imported_statistics:
      if (values.size() % 2 != 0 || values.size() > size_t{2} * statistic_count) return false;
      for (size_t i = 0; i < values.size(); i += 2) {
        if (std::isnan(values[i]) || values[i] < 0 || values[i] >= statistic_count) return false;
      }
      break;
  }
  return true;
}

void sort_measurements(std::vector<MeasurementRow>& rows, size_t first) {
  const auto begin = rows.begin() + static_cast<ptrdiff_t>(first);
  std::reverse(begin, rows.end());  // std::unique keeps the first of equal rows.
  std::ranges::stable_sort(begin, rows.end(), {}, &MeasurementRow::key);
  rows.erase(std::ranges::unique(begin, rows.end(), {}, &MeasurementRow::key).begin(), rows.end());
}

std::span<const double> find_measurement(const Tables& tables, const Record& record,
                                         MeasurementKind kind) {
  const auto key = MeasurementRow{record.step, record.tensor, record.part, kind}.key();
  const auto row = std::ranges::lower_bound(tables.measurements, key, {}, &MeasurementRow::key);
  if (row == tables.measurements.end() || row->key() != key) return {};
  return std::span(tables.payloads).subspan(row->first, row->count);
}

std::vector<double> measurement_in_element(const Record& record, Role role, MeasurementKind kind) {
  const auto number = std::bit_cast<double>(record.element);
  if (record.is(Record::reported)) {
    if (kind != MeasurementKind::imported_statistics) return {};
    const int statistic = std::min(std::countr_zero(record.requested), statistic_count - 1);
    return {static_cast<double>(statistic), number};
  }
  if (!record.is(Record::measured)) return {};
  if (role == Role::weight && kind == MeasurementKind::update_size) return {number};
  if (role != Role::layer_output || kind != MeasurementKind::inactive_units) return {};
  // Each byte, lowest first, is a share of the units in 255ths.
  std::vector<double> shares(sizeof(record.element));
  for (size_t level = 0; level < shares.size(); ++level)
    shares[level] = static_cast<double>(record.element >> (8 * level) & 0xff) / 255;
  return shares;
}

}  // namespace tensortap
