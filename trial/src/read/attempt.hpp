#pragma once

#include <unordered_map>

#include "read/segment.hpp"

namespace tensortap {

/// The tensors of all workers and attempts, numbered once.
struct TensorTable {
  std::vector<TensorInfo> infos;
  std::map<std::string, uint32_t, std::less<>> numbers;

  /// The tensor's number. One that is known already is amended.
  uint32_t add(const TensorInfo& info);
};

/// The counters at the end of an attempt, if it shows them.
std::optional<StepCounters> final_counters(const Catalog& attempt,
                                           const std::optional<Step>& last_step);

/// The last Unix time at which an attempt is known to have been running.
double last_active(const Catalog& attempt, const std::optional<Step>& last_step);

/// One run of a worker, from its start or resumption to its end, as a reader sees it.
class Attempt {
 public:
  Attempt(std::filesystem::path path, MeasurementCache& cache)
      : folder(std::move(path)), cache_(&cache) {}

  /// Reads what is new. Only a worker's `last` attempt can grow. Damage is noted in the segments.
  void refresh(TensorTable& tensors, hdf5::OpenFiles& files, bool last);
  /// Checks that it still ends as it did when the `next` attempt began.
  void check_end(const Attempt& next);
  /// The first damage, or "".
  const std::string& damage() const { return damage_; }
  std::optional<Step> last_step() const;

  /// The elements of one of `segment`'s records, which must be whole. Throws DamagedTrial.
  Array elements(const Segment& segment, const Record& record, hdf5::OpenFiles& files) const;

  const std::filesystem::path folder;
  Catalog catalog;
  /// By number. Of a run of missing ones, only the first is here.
  std::map<size_t, Segment> segments;
  /// The attempt's tensor numbers in the TensorTable, and the reverse.
  std::vector<uint32_t> shared_numbers;
  std::unordered_map<uint32_t, uint32_t> own_numbers;

 private:
  void refresh_segments(hdf5::OpenFiles& files);
  void find_damage();

  MeasurementCache* cache_;
  std::string damage_;
  /// The segments before this number are sealed and intact.
  size_t first_open_ = 0;
  /// The attempt is intact and cannot change, so `refresh` has nothing to read.
  bool settled_ = false;
};

}  // namespace tensortap
