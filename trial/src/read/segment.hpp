#pragma once

#include <functional>
#include <map>

#include "format/catalog.hpp"
#include "format/tables.hpp"
#include "store/hdf5_input.hpp"

namespace tensortap {

/// Names the file and the cause, in a form that is safe to print.
std::string damage_message(const std::filesystem::path& path, std::string_view cause);

/// Runs `read`, and turns any failure into a DamagedTrial that names `path`.
void reading(const std::filesystem::path& path, const std::function<void()>& read);

/// Holds the measurements of the stats file that was asked for them last. A worker's segments share
/// one, so that a pass over a long trial keeps only one file's measurements.
using MeasurementCache = std::shared_ptr<const Tables>;

/// One numbered run of steps, read from its stats file or, until that exists, from its journal.
class Segment {
 public:
  Segment(const std::filesystem::path& attempt, size_t number, hdf5::OpenFiles& files,
          MeasurementCache& cache);

  /// Reads what is new, as far as any damage.
  void refresh(Catalog& catalog);
  /// What the last `refresh` found wrong, or "".
  const std::string& damage() const { return damage_; }

  /// How much of the journal has been read, unless it is sealed.
  size_t journal_bytes() const { return sealed_ ? 0 : journal_offset_; }
  /// Notes damage if it is still a journal, and has fewer bytes than it is known to have had.
  void require_journal_bytes(size_t bytes);

  bool sealed() const { return sealed_; }
  /// The file that `refresh` last read or looked for.
  const std::filesystem::path& path() const { return in_journal_ ? journal_path_ : stats_path_; }
  /// The list never shrinks, though an open last step may be restated.
  const std::vector<Step>& steps() const { return tables_.steps; }
  /// How many of `steps` are known to be whole: the last before damage may have lost records.
  size_t whole_steps() const {
    return steps().size() - (damage_.empty() || steps().empty() ? 0 : 1);
  }
  /// The record's own shape or, for a shard, the `list` that follows it.
  Shape shape(const Record& record, size_t list = 0) const;

  /// A measurement of one tensor's `parts` at one step, merged, or an empty list. The parts are
  /// this segment's own records. Throws DamagedTrial.
  std::vector<double> measurement(std::span<const Record> parts, MeasurementKind kind) const;
  /// In the order in which they were stated. Throws DamagedTrial.
  std::vector<Fact> facts() const;
  /// Checks a stats file's measurements and its facts. Throws DamagedTrial.
  void check_side_tables() const;

  /// One tensor's records, by step and part. Valid until `refresh` or `forget`.
  std::span<const Record> records(uint32_t tensor);
  /// At least the records of the steps from `row` on, by tensor, step and part.
  std::vector<Record> records_from(size_t row) const;
  /// Reads a stats file's records without decoding them.
  void read_encoded(hdf5::EncodedRows& out) const;
  /// Checks a stats file's records, which begin at its row `first`. Any thread may call it.
  void check_sealed(std::span<const Record> records, int64_t first) const;
  /// Hands over all that was read from a journal, with the records by tensor, step and part.
  Tables take_tables() &&;
  /// How many records `forget` would free.
  size_t remembered() const { return remembered_; }
  void forget();

 private:
  void read(Catalog& catalog);
  void open_sealed(Catalog& catalog);
  void follow_journal(Catalog& catalog);
  /// Checks what a frame has added to the tables, and files its records.
  void take_frame(Catalog& catalog, const Tables::Sizes& before);
  void file_record(const Record& record);
  /// Tables that have this segment's measurements, sorted. Valid until the cache is used again.
  const Tables& measurements() const;
  std::vector<Record> read_sealed(int64_t first, int64_t end) const;
  hdf5::Table<Record> record_table() const;

  std::filesystem::path journal_path_;
  std::filesystem::path stats_path_;
  hdf5::OpenFiles* files_;
  MeasurementCache* cache_;
  mutable std::weak_ptr<const Tables> cached_measurements_;
  /// The catalog of the last `refresh`.
  const Catalog* catalog_ = nullptr;
  bool has_sealed_facts_ = false;
  bool in_journal_ = false;
  bool sealed_ = false;
  std::string damage_;
  size_t journal_offset_ = 0;
  /// All but the records, which move to `by_tensor_`. Of a stats file, only the steps and shapes.
  Tables tables_;
  /// In a stats file, the row at which each tensor's records begin, and then the end.
  std::vector<int64_t> index_;
  /// All of a journal's records, or those of a stats file that were asked for.
  std::map<uint32_t, std::vector<Record>> by_tensor_;
  size_t remembered_ = 0;
};

}  // namespace tensortap
