#include "read/segment.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <tensortap/trial_errors.hpp>

#include "format/file_names.hpp"
#include "format/journal.hpp"
#include "format/measurements.hpp"
#include "format/table_checks.hpp"

namespace tensortap {

std::string damage_message(const std::filesystem::path& path, std::string_view cause) {
  return printable(fmt::format("{} is damaged: {}", path.string(), cause));
}

void reading(const std::filesystem::path& path, const std::function<void()>& read) {
  try {
    read();
  } catch (const UnsupportedFormat& error) {
    throw UnsupportedFormat(
        printable(fmt::format("cannot read {}: {}", path.string(), error.what())));
  } catch (const std::exception& error) {
    throw DamagedTrial(damage_message(path, error.what()));
  }
}

Segment::Segment(const std::filesystem::path& attempt, size_t number, hdf5::OpenFiles& files,
                 MeasurementCache& cache)
    : journal_path_(file_names::journal.at(attempt, number)),
      stats_path_(file_names::stats.at(attempt, number)),
      files_(&files),
      cache_(&cache) {}

void Segment::refresh(Catalog& catalog) {
  if (sealed_) return;
  catalog_ = &catalog;
  damage_.clear();
  try {
    read(catalog);
  } catch (const DamagedTrial& error) {
    damage_ = error.what();
  }
}

void Segment::require_journal_bytes(size_t bytes) {
  if (!sealed_ && damage_.empty() && journal_offset_ < bytes)
    damage_ = damage_message(journal_path_, "it is cut short");
}

void Segment::read(Catalog& catalog) {
  // The writer publishes the stats file before it deletes the journal, perhaps at this moment.
  in_journal_ = !is_there(stats_path_);
  if (in_journal_) {
    try {
      return reading(journal_path_, [&] { follow_journal(catalog); });
    } catch (const DamagedTrial&) {
      if (is_there(journal_path_)) throw;
      in_journal_ = false;
    }
  }
  reading(stats_path_, [&] {
    if (!is_there(stats_path_))
      throw Error(fmt::format("it is missing, and so is {}", journal_path_.filename().string()));
    open_sealed(catalog);
  });
}

void Segment::open_sealed(Catalog& catalog) {
  const hid_t file = files_->open(stats_path_);
  const hdf5::Table<char> text(file, "catalog");
  if (text.count() == 0) throw Error("it has no catalog");
  if (std::cmp_greater(text.count(), catalog.size())) {
    const std::vector<char> all = text.rows();
    catalog.read({all.data(), all.size()});
  }
  Tables tables{.shapes = hdf5::Table<int64_t>(file, "shapes").rows(),
                .steps = hdf5::Table<Step>(file, "steps").rows()};
  check_steps(tables.steps);
  if (tables.steps.size() < steps().size() || tables.shapes.size() < tables_.shapes.size())
    throw Error("it holds less than its journal did");
  index_ = hdf5::Table<int64_t>(file, "index").rows();
  if (index_.empty() || index_.size() > catalog.tensors.size() + 1 || index_[0] != 0 ||
      !std::ranges::is_sorted(index_)) {
    throw Error("its index is malformed");
  }
  has_sealed_facts_ = catalog.version >= 3 && hdf5::Table<char>(file, "facts").count() > 0;
  tables_ = std::move(tables);
  sealed_ = true;
  forget();
}

void Segment::follow_journal(Catalog& catalog) {
  require_plain_file(journal_path_);
  const File file(journal_path_, O_RDONLY);
  while (true) {
    const Tables::Sizes before = tables_.sizes();
    size_t offset = journal_offset_;
    if (!read_frame(file, offset, catalog.version, tables_)) break;
    try {
      take_frame(catalog, before);
    } catch (const std::exception&) {
      tables_.shrink_to(before);
      throw;
    }
    journal_offset_ = offset;
  }
  if (journal_offset_ == 0 || file.size() < journal_offset_) throw Error("it is cut short");
}

void Segment::take_frame(Catalog& catalog, const Tables::Sizes& before) {
  if (tables_.catalog.empty()) throw Error("it has no catalog");
  catalog.read(tables_.catalog);
  // A frame may restate the step before it and add to it, but may touch no earlier one.
  std::vector<Step>& steps = tables_.steps;
  const size_t first_step = before.steps - std::min<size_t>(before.steps, 1);
  std::optional<Step> restated;
  if (before.steps > 0 && steps.size() > before.steps &&
      steps[before.steps].global_step() == steps[first_step].global_step()) {
    check_steps(std::span(steps).subspan(before.steps));
    restated = steps[before.steps];
    steps.erase(steps.begin() + static_cast<ptrdiff_t>(before.steps));
  }
  check_steps(std::span(steps).subspan(first_step));
  size_t step = first_step;
  for (const Record& record : tables_.records) {
    check_record(record, catalog.tensors.size(), tables_);
    if (record.step < std::exchange(step, record.step)) throw Error("a record is out of order");
  }
  std::vector<MeasurementRow>& rows = tables_.measurements;
  for (const MeasurementRow& row : std::span(rows).subspan(before.measurements)) {
    check_measurement(row, steps.size(), tables_.payloads);
    if (row.step < first_step) throw Error("a measurement is out of order");
  }

  if (restated) steps[first_step] = *restated;
  for (const Record& record : tables_.records) file_record(record);
  tables_.records.clear();
  if (rows.size() == before.measurements) return;
  const auto unsorted = std::ranges::lower_bound(rows, first_step, {}, &MeasurementRow::step);
  sort_measurements(rows, unsorted - rows.begin());
}

void Segment::file_record(const Record& record) {
  std::vector<Record>& records = by_tensor_[record.tensor];
  const auto key = [](const Record& each) { return std::pair(each.step, each.part); };
  if (catalog_->version >= 3 && !records.empty() && key(record) <= key(records.back())) {
    const auto earlier = std::ranges::lower_bound(records, key(record), {}, key);
    if (earlier != records.end() && key(*earlier) == key(record)) {
      *earlier = record;
      return;
    }
  }
  records.push_back(record);
}

const Tables& Segment::measurements() const {
  if (!sealed_) return tables_;
  if (const MeasurementCache cached = cached_measurements_.lock()) return *cached;
  const auto tables = std::make_shared<Tables>();
  reading(stats_path_, [&] {
    const hid_t file = files_->open(stats_path_);
    tables->payloads = hdf5::Table<double>(file, "payloads").rows();
    tables->measurements = hdf5::Table<MeasurementRow>(file, "measurements").rows();
    for (const MeasurementRow& row : tables->measurements)
      check_measurement(row, steps().size(), tables->payloads);
    if (!std::ranges::is_sorted(tables->measurements, {}, &MeasurementRow::key))
      throw Error("a measurement is out of order");
  });
  cached_measurements_ = *cache_ = tables;
  return *tables;
}

std::vector<double> Segment::measurement(std::span<const Record> parts,
                                         MeasurementKind kind) const {
  std::vector<double> merged;
  int64_t count = 0;
  for (const Record& part : parts) {
    std::vector<double> in_element;
    std::span<const double> values;
    if (catalog_->version < 3) {
      values = in_element = measurement_in_element(part, catalog_->tensors[part.tensor].role, kind);
    } else if (part.is(Record::measured)) {
      values = find_measurement(measurements(), part, kind);
    }
    if (values.empty()) continue;
    merge_measurement(kind, merged, count, values, part.stats.count);
    count += std::min(part.stats.count, std::numeric_limits<int64_t>::max() - count);
  }
  return merged;
}

std::vector<Fact> Segment::facts() const {
  std::vector<Fact> facts;
  reading(path(), [&] {
    if (!sealed_) {
      facts = read_facts(tables_.facts);
    } else if (has_sealed_facts_) {
      const std::vector<char> text = hdf5::Table<char>(files_->open(stats_path_), "facts").rows();
      facts = read_facts({text.data(), text.size()});
    }
  });
  return facts;
}

void Segment::check_side_tables() const {
  if (catalog_->version >= 3) measurements();
  facts();
}

Shape Segment::shape(const Record& record, size_t list) const {
  const auto sizes =
      std::span(tables_.shapes).subspan(record.shape + list * record.rank, record.rank);
  return {sizes.begin(), sizes.end()};
}

void Segment::check_sealed(std::span<const Record> records, int64_t first) const {
  for (size_t i = 0; i < records.size(); ++i) {
    const Record& record = records[i];
    const int64_t row = first + static_cast<int64_t>(i);
    check_record(record, index_.size() - 1, tables_);
    if (row < index_[record.tensor] || row >= index_[record.tensor + 1] ||
        (i > 0 && row > index_[record.tensor] && record.step < records[i - 1].step)) {
      throw Error("a record is out of order");
    }
  }
}

hdf5::Table<Record> Segment::record_table() const {
  hdf5::Table<Record> table(files_->open(stats_path_), "records");
  if (table.count() != index_.back()) throw Error("its index is malformed");
  return table;
}

void Segment::read_encoded(hdf5::EncodedRows& out) const {
  reading(stats_path_, [&] { record_table().read_encoded(out); });
}

std::vector<Record> Segment::read_sealed(int64_t first, int64_t end) const {
  std::vector<Record> records;
  reading(stats_path_, [&] {
    records = record_table().rows(first, end);
    check_sealed(records, first);
  });
  return records;
}

std::span<const Record> Segment::records(uint32_t tensor) {
  if (sealed_ && tensor + 1 < index_.size() && index_[tensor] < index_[tensor + 1] &&
      !by_tensor_.contains(tensor)) {
    by_tensor_[tensor] = read_sealed(index_[tensor], index_[tensor + 1]);
    remembered_ += by_tensor_[tensor].size();
  }
  const auto found = by_tensor_.find(tensor);
  return found == by_tensor_.end() ? std::span<const Record>() : found->second;
}

std::vector<Record> Segment::records_from(size_t row) const {
  if (sealed_) return read_sealed(0, index_.back());
  std::vector<std::span<const Record>> runs;
  size_t count = 0;
  for (const auto& [tensor, records] : by_tensor_) {
    runs.emplace_back(std::ranges::lower_bound(records, row, {}, &Record::step), records.end());
    count += runs.back().size();
  }
  std::vector<Record> all;
  all.reserve(count);
  for (const std::span<const Record> run : runs) all.insert(all.end(), run.begin(), run.end());
  return all;
}

Tables Segment::take_tables() && {
  size_t count = 0;
  for (const auto& entry : by_tensor_) count += entry.second.size();
  tables_.records.reserve(count);
  for (auto& entry : by_tensor_) {
    const std::vector<Record> records = std::move(entry.second);
    tables_.records.insert(tables_.records.end(), records.begin(), records.end());
  }
  return std::move(tables_);
}

void Segment::forget() {
  if (sealed_) by_tensor_.clear();
  remembered_ = 0;
}

}  // namespace tensortap
