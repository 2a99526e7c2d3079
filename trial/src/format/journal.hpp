// A journal is a list of checksummed frames. Each holds what the tables have gained.
#pragma once

#include <functional>
#include <map>

#include "format/tables.hpp"
#include "store/file.hpp"

namespace tensortap {

/// Keeps a journal up to date with some tables, which must outlive it.
class JournalWriter {
 public:
  /// Creates a journal that holds just `catalog`, and returns its size. It appears whole or not at
  /// all.
  static size_t create(const std::filesystem::path& path, const std::string& catalog);
  /// Opens a journal that holds the catalog of `tables` and none of their rows.
  JournalWriter(const std::filesystem::path& path, Tables& tables);

  /// Changes the last step, or one of its records. The next frame repeats that row.
  void restate(const Step& step);
  void restate(size_t row, const Record& record);
  /// Writes whatever the tables have gained. After a failure the journal is as it was before.
  void append();

  /// Calls `visit` with each record that `append` has yet to write.
  void for_each_unwritten(const std::function<void(Record&)>& visit) const;
  /// The steps that are new or restated since the last frame.
  std::span<const Step> unwritten_steps() const;
  std::string unwritten_facts() const { return tables_.facts.substr(written_.facts); }
  /// Puts the tables back to what the journal has. Catalog lines and facts stay, for another try.
  void roll_back();

  size_t bytes() const { return end_; }
  /// About how much the next frame will add.
  size_t unwritten_bytes() const {
    return (tables_.records.size() - written_.records) * sizeof(Record) +
           (tables_.steps.size() - written_.steps) * sizeof(Step);
  }
  /// Makes the frames, and nothing after them, survive a power cut.
  void sync() const;

 private:
  File file_;
  Tables& tables_;
  size_t end_ = 0;
  /// Part of a failed frame may lie past `end_`.
  bool ragged_ = false;
  Tables::Sizes written_;
  /// The journal's own copies of the rows that have been restated since the last frame.
  std::optional<Step> step_before_;
  std::map<size_t, Record> records_before_;
};

/// Adds to `tables` the frame at `offset`, and moves `offset` past it. Returns false at the end, or
/// at a frame that a crash or a power cut left unfinished. Throws Error at one that is corrupt.
/// The format `version` does not matter for the first frame, which states it.
bool read_frame(const File& file, size_t& offset, int version, Tables& tables);

}  // namespace tensortap
