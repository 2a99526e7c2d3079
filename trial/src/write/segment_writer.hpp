#pragma once

#include <memory>

#include "format/journal.hpp"

namespace tensortap {

/// Writes an attempt's steps and records: to a journal first, which it later seals as a stats file.
class SegmentWriter {
 public:
  /// Opens an attempt's first journal, which holds just the catalog of `tables`.
  SegmentWriter(std::filesystem::path folder, Tables& tables);

  /// Writes what the tables have gained. After an exception the journal is as it was before.
  void append() { journal_->append(tables_); }
  /// The rows that `append` has yet to write.
  std::span<Step> unwritten_steps() { return std::span(tables_.steps).subspan(journal_->steps()); }
  std::span<Record> unwritten_records() {
    return std::span(tables_.records).subspan(journal_->records());
  }
  /// Removes those rows from the tables.
  void roll_back() { journal_->roll_back(tables_); }

  /// Begins the next journal, seals this one and empties the tables. Nothing may be unwritten but
  /// catalog lines. After an exception the present journal serves on.
  void start_next();
  /// Seals the last journal.
  void finish() { seal(*journal_, number_); }

  /// The size of the journals and stats files.
  size_t bytes() const { return finished_bytes_ + journal_->bytes(); }

 private:
  void seal(const JournalWriter& journal, size_t number);

  std::filesystem::path folder_;
  Tables& tables_;
  std::unique_ptr<JournalWriter> journal_;
  size_t number_ = 0;
  size_t finished_bytes_ = 0;
};

}  // namespace tensortap
