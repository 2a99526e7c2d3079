#include "write/stats_file.hpp"

#include <numeric>

#include "format/measurements.hpp"
#include "store/hdf5_output.hpp"

namespace tensortap {

size_t write_stats_file(const Tables& tables, const std::filesystem::path& path) {
  std::vector<int64_t> index(1);
  for (const Record& record : tables.records) {
    index.resize(std::max<size_t>(index.size(), record.tensor + 2));
    ++index[record.tensor + 1];
  }
  std::partial_sum(index.begin(), index.end(), index.begin());
  std::vector<const Record*> sorted(tables.records.size());
  std::vector<int64_t> next = index;
  for (const Record& record : tables.records) sorted[next[record.tensor]++] = &record;
  std::vector<MeasurementRow> measurements = tables.measurements;
  sort_measurements(measurements);

  hdf5::Output file(path);
  file.write("catalog", hdf5::element_type(DType::uint8), tables.catalog);
  file.write("shapes", hdf5::element_type(DType::int64), tables.shapes);
  file.write("steps", hdf5::step_type(), tables.steps);
  file.write("index", hdf5::element_type(DType::int64), index);
  file.write("facts", hdf5::element_type(DType::uint8), tables.facts);
  file.write("measurements", hdf5::measurement_type(), measurements);
  file.write("payloads", hdf5::element_type(DType::float64), tables.payloads);
  file.write("records", hdf5::record_type(),
             sorted | std::views::transform([](const Record* record) { return *record; }));
  file.publish();
  return file.bytes();
}

}  // namespace tensortap
