#pragma once

#include "write/attempt_folder.hpp"
#include "write/disk_budget.hpp"
#include "write/lost_steps.hpp"
#include "write/segment_writer.hpp"
#include "write/value_files.hpp"

namespace tensortap {

/// Puts a Writer's tables and chunks into one attempt's folder. Once it is constructed, whatever
/// cannot be written is dropped and counted in `lost`.
class AttemptWriter {
 public:
  /// Publishes `folder` with the catalog of `tables`, which have no rows.
  AttemptWriter(std::unique_ptr<AttemptFolder> folder, size_t max_bytes, Tables& tables,
                LostSteps& lost);

  AttemptFolder& folder() { return *folder_; }
  const DiskBudget& budget() const { return budget_; }
  double share_of_room_left() { return budget_.share_left(written()); }
  JournalWriter& journal() { return segments_.journal(); }

  void write_chunk(const ValueHeader& header, const std::string& tensor, int64_t chunk,
                   EncodedChunk encoded);
  /// Gives up the open values file.
  void lose_values();
  /// Call it before each batch. At a new step, it seals a journal that has `segment_rows` or that
  /// crowds the disk. Returns false if the tables can take no more.
  bool make_room(bool new_step, size_t segment_rows);
  /// Points a record at the elements that were stored for it, or marks it as having none.
  void link_values(Record& record, const Step& step);

  /// Whether a tensor is half written, which rules out `flush`.
  bool busy() const { return values_.busy(); }
  /// False while a young values file should grow.
  bool due() const { return !values_.open() || values_.old(); }
  /// Whether a chunk has to begin a values file.
  bool between_files() const { return !values_.open(); }
  void flush();
  void close(const StepCounters& counters);

 private:
  bool write_journal();
  /// Counts the rows that are on their way to the journal too.
  Written written();

  std::unique_ptr<AttemptFolder> folder_;
  Tables& tables_;
  LostSteps& lost_;
  DiskBudget budget_;
  SegmentWriter segments_;
  ValueFiles values_;
  /// A journal that takes no more, as at a limit on file size, is replaced early.
  bool journal_failed_ = false;
  /// Why the next journal could not be begun. There is one try for each flush.
  std::string stuck_;
};

}  // namespace tensortap
