#include "segment.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <numeric>

#include <tensortap/trial_errors.hpp>

#include "hdf5_output.hpp"
#include "journal.hpp"
#include "layout.hpp"

namespace tensortap {
namespace {

void check_steps(std::span<const Step> steps) {
  for (size_t row = 0; row < steps.size(); ++row) {
    const auto in_range = [](int64_t count) { return count >= 0 && count < int64_t{1} << 62; };
    if (steps[row].mode > Mode::predict ||
        !std::ranges::all_of(steps[row].counters.by_mode, in_range) ||
        (row > 0 && steps[row].global_step() <= steps[row - 1].global_step())) {
      throw Error("a step is malformed");
    }
  }
}

}  // namespace

void seal(const Tables& tables, const std::filesystem::path& path) {
  std::vector<int64_t> index(1);
  for (const Record& record : tables.records) {
    index.resize(std::max<size_t>(index.size(), record.tensor + 2));
    ++index[record.tensor + 1];
  }
  std::partial_sum(index.begin(), index.end(), index.begin());
  std::vector<Record> sorted(tables.records.size());
  std::vector<int64_t> next = index;
  for (const Record& record : tables.records) sorted[next[record.tensor]++] = record;

  hdf5::Output file(path);
  file.write("catalog", hdf5::element_type(DType::uint8), tables.catalog);
  file.write("shapes", hdf5::element_type(DType::int64), tables.shapes);
  file.write("steps", hdf5::step_type(), tables.steps);
  file.write("index", hdf5::element_type(DType::int64), index);
  file.write("records", hdf5::record_type(), sorted);
  file.publish();
}

void reading(const std::filesystem::path& path, const std::function<void()>& read) {
  try {
    read();
  } catch (const UnsupportedFormat& error) {
    throw UnsupportedFormat(fmt::format("cannot read {}: {}", path.string(), error.what()));
  } catch (const std::exception& error) {
    throw DamagedTrial(fmt::format("{} is damaged: {}", path.string(), error.what()));
  }
}

Segment::Segment(const std::filesystem::path& attempt, size_t number, hdf5::OpenFiles& files)
    : journal_path_(layout::journal.at(attempt, number)),
      stats_path_(layout::stats.at(attempt, number)),
      files_(&files) {}

void Segment::refresh(Catalog& catalog) {
  if (sealed_) return;
  // The writer publishes the stats file before it deletes the journal, perhaps at this moment.
  if (!exists(stats_path_)) {
    try {
      return reading(journal_path_, [&] { follow_journal(catalog); });
    } catch (const DamagedTrial&) {
      if (exists(journal_path_)) throw;
    }
  }
  reading(stats_path_, [&] { open_sealed(catalog); });
}

void Segment::open_sealed(Catalog& catalog) {
  const hid_t file = files_->open(stats_path_);
  const std::vector<char> text = hdf5::read_rows<char>(file, "catalog");
  catalog.read({text.data(), text.size()});
  Tables tables{
      {}, hdf5::read_rows<int64_t>(file, "shapes"), hdf5::read_rows<Step>(file, "steps"), {}};
  check_steps(tables.steps);
  index_ = hdf5::read_rows<int64_t>(file, "index");
  if (index_.empty() || index_[0] != 0 || !std::ranges::is_sorted(index_)) {
    throw Error("its index is malformed");
  }
  tables_ = std::move(tables);
  tensor_count_ = catalog.tensors.size();
  sealed_ = true;
  forget();
}

void Segment::follow_journal(Catalog& catalog) {
  if (!is_regular_file(journal_path_)) throw Error("it is missing");
  const size_t old_steps = tables_.steps.size();
  std::exception_ptr damage;
  try {
    read_journal(File(journal_path_, O_RDONLY), journal_offset_, tables_);
    if (journal_offset_ == 0) throw Error("its first frame is cut short");
  } catch (const Error&) {
    damage = std::current_exception();
  }
  const std::vector<Record> records = std::exchange(tables_.records, {});
  try {
    catalog.read(tables_.catalog);
    tensor_count_ = catalog.tensors.size();
    check_steps(std::span(tables_.steps).subspan(old_steps - std::min<size_t>(old_steps, 1)));
    for (const Record& record : records) check(record);
  } catch (const std::exception&) {
    tables_.steps.resize(old_steps);
    throw;
  }
  for (const Record& record : records) by_tensor_[record.tensor].push_back(record);
  if (damage) std::rethrow_exception(damage);
}

void Segment::check(const Record& record) const {
  if (record.tensor >= tensor_count_ || record.step >= tables_.steps.size() ||
      static_cast<int>(record.dtype) >= dtype_count || record.rank > max_rank ||
      record.shape + record.sizes() > tables_.shapes.size()) {
    throw Error("a record is malformed");
  }
}

Shape Segment::shape(const Record& record, size_t list) const {
  const auto sizes =
      std::span(tables_.shapes).subspan(record.shape + list * record.rank, record.rank);
  return {sizes.begin(), sizes.end()};
}

std::vector<Record> Segment::read_sealed(int64_t first, int64_t end) const {
  std::vector<Record> records;
  reading(stats_path_, [&] {
    records = hdf5::read_rows<Record>(files_->open(stats_path_), "records", first, end);
    for (const Record& record : records) check(record);
  });
  return records;
}

std::span<const Record> Segment::records(uint32_t tensor) {
  if (sealed_ && tensor + 1 < index_.size() && !by_tensor_.contains(tensor)) {
    by_tensor_[tensor] = read_sealed(index_[tensor], index_[tensor + 1]);
    remembered_ += by_tensor_[tensor].size();
  }
  const auto found = by_tensor_.find(tensor);
  return found == by_tensor_.end() ? std::span<const Record>() : found->second;
}

std::vector<Record> Segment::records_from(size_t row) const {
  if (sealed_) return read_sealed(0, index_.back());
  std::vector<Record> all;
  for (const auto& [tensor, records] : by_tensor_)
    all.insert(all.end(), std::ranges::lower_bound(records, row, {}, &Record::step), records.end());
  return all;
}

void Segment::forget() {
  if (sealed_) by_tensor_.clear();
  remembered_ = 0;
}

}  // namespace tensortap
