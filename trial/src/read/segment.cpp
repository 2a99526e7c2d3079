#include "read/segment.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <tensortap/trial_errors.hpp>

#include "format/file_names.hpp"
#include "format/journal.hpp"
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

Segment::Segment(const std::filesystem::path& attempt, size_t number, hdf5::OpenFiles& files)
    : journal_path_(layout::journal.at(attempt, number)),
      stats_path_(layout::stats.at(attempt, number)),
      files_(&files) {}

void Segment::refresh(Catalog& catalog) {
  if (sealed_) return;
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
  Tables tables{
      {}, hdf5::Table<int64_t>(file, "shapes").rows(), hdf5::Table<Step>(file, "steps").rows(), {}};
  check_steps(tables.steps);
  if (tables.steps.size() < steps().size() || tables.shapes.size() < tables_.shapes.size())
    throw Error("it holds less than its journal did");
  index_ = hdf5::Table<int64_t>(file, "index").rows();
  if (index_.empty() || index_.size() > catalog.tensors.size() + 1 || index_[0] != 0 ||
      !std::ranges::is_sorted(index_)) {
    throw Error("its index is malformed");
  }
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
    if (!read_frame(file, offset, tables_)) break;
    try {
      take_frame(catalog, before.steps);
    } catch (const std::exception&) {
      tables_.shrink_to(before);
      throw;
    }
    journal_offset_ = offset;
  }
  if (journal_offset_ == 0 || file.size() < journal_offset_) throw Error("it is cut short");
}

void Segment::take_frame(Catalog& catalog, size_t old_steps) {
  if (tables_.catalog.empty()) throw Error("it has no catalog");
  catalog.read(tables_.catalog);
  // A frame may add records to the step before it, and to none earlier.
  size_t step = old_steps - std::min<size_t>(old_steps, 1);
  check_steps(std::span(tables_.steps).subspan(step));
  for (const Record& record : tables_.records) {
    check_record(record, catalog.tensors.size(), tables_);
    if (record.step < std::exchange(step, record.step)) throw Error("a record is out of order");
  }
  for (const Record& record : tables_.records) by_tensor_[record.tensor].push_back(record);
  tables_.records.clear();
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

void Segment::forget() {
  if (sealed_) by_tensor_.clear();
  remembered_ = 0;
}

}  // namespace tensortap
