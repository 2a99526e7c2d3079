// A journal is a list of checksummed frames. Each holds what the four tables have gained.
#pragma once

#include "format/tables.hpp"
#include "store/file.hpp"

namespace tensortap {

/// The size of each of the four tables, in bytes.
using TableBytes = std::array<uint64_t, 4>;

class JournalWriter {
 public:
  /// Creates a journal with `tables` as its first frame. It appears whole or not at all.
  static void create(const std::filesystem::path& path, const Tables& tables);
  /// Opens a journal that holds just `tables`.
  JournalWriter(const std::filesystem::path& path, const Tables& tables);

  /// Writes whatever `tables` has gained. After a failure the journal is as it was before.
  void append(const Tables& tables);
  /// Removes from `tables` the rows that are not in the journal.
  void roll_back(Tables& tables) const;
  /// How much is in the journal.
  size_t bytes() const { return end_; }
  size_t steps() const { return written_[2] / sizeof(Step); }
  size_t records() const { return written_[3] / sizeof(Record); }
  /// Makes the frames, and nothing after them, survive a power cut.
  void sync() const;

 private:
  File file_;
  size_t end_ = 0;
  /// Part of a failed frame may lie past `end_`.
  bool ragged_ = false;
  TableBytes written_{};
};

/// Adds to `tables` the frame at `offset`, and moves `offset` past it. Returns false at the end, or
/// at a frame that a crash or a power cut left unfinished. Throws Error at one that is corrupt.
bool read_frame(const File& file, size_t& offset, Tables& tables);

}  // namespace tensortap
