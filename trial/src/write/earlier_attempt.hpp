#pragma once

#include <functional>

#include "read/attempt.hpp"

namespace tensortap {

/// An attempt that is on disk already, as a new writer sees it. It is read from its end, one file
/// at a time, so that resuming costs the same however long the run has been. Damage is passed over.
class EarlierAttempt {
 public:
  /// Reads the catalog and the last step. Throws UnsupportedFormat.
  EarlierAttempt(const std::filesystem::path& worker_folder, size_t number);

  /// The worker's last readable attempt that has a number below `before`.
  static std::optional<EarlierAttempt> last(const std::filesystem::path& worker_folder,
                                            size_t before = SIZE_MAX);
  /// The readable attempt before this one.
  std::optional<EarlierAttempt> previous() const { return last(folder_.parent_path(), number_); }

  /// Calls `visit` with each step, last first, until it returns false. Returns false if it did.
  bool visit_steps_backwards(const std::function<bool(const Step&)>& visit) const;
  /// Seals the large journals of an attempt whose writer is gone. One that cannot be sealed stays.
  void seal_journals();

  Catalog catalog;
  std::optional<Step> last_step;
  /// The size of the journal in which it ends, or 0.
  size_t journal_bytes = 0;

 private:
  /// Reads one segment, and its catalog `into` the one given.
  void read_segment(size_t number, Catalog& into, const std::function<void(Segment&)>& use) const;
  void seal(const Tables& tables, size_t number);

  std::filesystem::path folder_;
  size_t number_;
  /// The numbers of its segments, last first.
  std::vector<size_t> segments_;
};

}  // namespace tensortap
