#include "write/segment_writer.hpp"

#include <numeric>

#include "format/catalog.hpp"
#include "format/file_names.hpp"
#include "store/hdf5_output.hpp"

namespace tensortap {
namespace {

/// Writes `tables` with each tensor's records together, and returns the size of the file.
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

  hdf5::Output file(path);
  file.write("catalog", hdf5::element_type(DType::uint8), tables.catalog);
  file.write("shapes", hdf5::element_type(DType::int64), tables.shapes);
  file.write("steps", hdf5::step_type(), tables.steps);
  file.write("index", hdf5::element_type(DType::int64), index);
  file.write("records", hdf5::record_type(),
             sorted | std::views::transform([](const Record* record) { return *record; }));
  file.publish();
  return file.bytes();
}

}  // namespace

SegmentWriter::SegmentWriter(std::filesystem::path folder, Tables& tables)
    : folder_(std::move(folder)),
      tables_(tables),
      journal_(std::make_unique<JournalWriter>(layout::journal.at(folder_, 0), tables)) {}

void SegmentWriter::start_next() {
  // The next journal comes before the stats file, so that an unclosed attempt always ends in one.
  const Tables empty{tables_.catalog, {}, {}, {}};
  const std::filesystem::path next = layout::journal.at(folder_, number_ + 1);
  journal_->sync();
  JournalWriter::create(next, empty);
  seal(*std::exchange(journal_, std::make_unique<JournalWriter>(next, empty)), number_);
  ++number_;
  tables_.clear_rows();
}

void SegmentWriter::seal(const JournalWriter& journal, size_t number) {
  try {
    finished_bytes_ += write_stats_file(tables_, layout::stats.at(folder_, number));
    remove(layout::journal.at(folder_, number));
  } catch (const std::exception&) {
    finished_bytes_ += journal.bytes();  // It stays uncompressed, and nothing is lost.
    tables_.catalog += catalog_line::unsealed(number, journal.bytes());
  }
}

}  // namespace tensortap
