#pragma once

#include <functional>
#include <map>

#include "catalog.hpp"
#include "hdf5_input.hpp"
#include "tables.hpp"

namespace tensortap {

/// Writes `tables` as a stats file, in which each tensor's records lie together.
void seal(const Tables& tables, const std::filesystem::path& path);

/// Runs `read`, and turns any failure into a DamagedTrial that names `path`.
void reading(const std::filesystem::path& path, const std::function<void()>& read);

/// One numbered run of steps, read from its stats file or, until that exists, from its journal.
class Segment {
 public:
  Segment(const std::filesystem::path& attempt, size_t number, hdf5::OpenFiles& files);

  /// Reads what is new. After a DamagedTrial, what was read before the damage stays.
  void refresh(Catalog& catalog);

  bool sealed() const { return sealed_; }
  const std::vector<Step>& steps() const { return tables_.steps; }
  /// The record's own shape or, for a shard, the `list` that follows it.
  Shape shape(const Record& record, size_t list = 0) const;

  /// One tensor's records, by step and part. Valid until `refresh` or `forget`.
  std::span<const Record> records(uint32_t tensor);
  /// At least the records of the steps from `row` on, by tensor, step and part.
  std::vector<Record> records_from(size_t row) const;
  /// How many records `forget` would free.
  size_t remembered() const { return remembered_; }
  void forget();

 private:
  void open_sealed(Catalog& catalog);
  void follow_journal(Catalog& catalog);
  std::vector<Record> read_sealed(int64_t first, int64_t end) const;
  void check(const Record& record) const;

  std::filesystem::path journal_path_;
  std::filesystem::path stats_path_;
  hdf5::OpenFiles* files_;
  bool sealed_ = false;
  size_t journal_offset_ = 0;
  size_t tensor_count_ = 0;
  /// Its records move to `by_tensor_`.
  Tables tables_;
  /// In a stats file, the row at which each tensor's records begin, and then the end.
  std::vector<int64_t> index_;
  /// All of a journal's records, or those of a stats file that were asked for.
  std::map<uint32_t, std::vector<Record>> by_tensor_;
  size_t remembered_ = 0;
};

}  // namespace tensortap
