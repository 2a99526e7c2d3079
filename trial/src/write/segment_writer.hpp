#pragma once

#include <memory>

#include "format/journal.hpp"

namespace tensortap {

/// Writes an attempt's steps and records: to a journal first, which it later seals as a stats file.
class SegmentWriter {
 public:
  /// Opens an attempt's first journal, which holds just the catalog of `tables`.
  SegmentWriter(std::filesystem::path folder, Tables& tables);

  /// The present journal.
  JournalWriter& journal() { return *journal_; }

  /// Begins the next journal, seals this one and empties the tables. Nothing may be unwritten but
  /// catalog lines and facts. After an exception the present journal serves on.
  void start_next();
  /// Seals the last journal.
  void finish() { seal(*journal_, number_); }

  /// The size of the files before the present journal.
  size_t finished_bytes() const { return finished_bytes_; }

 private:
  void seal(const JournalWriter& journal, size_t number);

  std::filesystem::path folder_;
  Tables& tables_;
  std::unique_ptr<JournalWriter> journal_;
  size_t number_ = 0;
  size_t finished_bytes_ = 0;
};

}  // namespace tensortap
