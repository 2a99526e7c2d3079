// A journal is a list of checksummed frames. Each holds what the four tables have gained.
#pragma once

#include "file.hpp"
#include "tables.hpp"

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
  /// Removes from `tables` the steps and records that are not in the journal.
  void roll_back(Tables& tables) const;
  /// How many records are in the journal.
  size_t records() const { return written_[3] / sizeof(Record); }
  void sync() const { file_.sync(); }

 private:
  File file_;
  size_t end_ = 0;
  TableBytes written_{};
  std::vector<std::byte> frame_;
};

/// Adds to `tables` the frames from `offset` on, and moves `offset` past them. A frame that is cut
/// short ends the journal, as a crash leaves it. Throws Error at one that fails its checksum.
void read_journal(const File& file, size_t& offset, Tables& tables);

}  // namespace tensortap
