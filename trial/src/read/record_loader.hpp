#pragma once

#include <atomic>
#include <future>

#include "read/segment.hpp"

namespace tensortap {

/// Decodes all of a stats file's records ahead of their use, on a second thread. Only the caller's
/// thread uses HDF5. The memory serves one file after another, since a fresh page costs more than
/// decoding into it.
class RecordLoader {
 public:
  /// Begins on a sealed segment, unless it has already. Any failure waits for `finish`.
  void start(const Segment& segment);
  bool has(const Segment& segment) const { return segment_ == &segment; }
  /// Joins in the work, and returns the records by tensor, step and part. They are valid until the
  /// next `start`. Throws DamagedTrial.
  std::span<const Record> finish();

 private:
  void decode();

  const Segment* segment_ = nullptr;
  hdf5::EncodedRows encoded_;
  std::vector<Record> records_;
  std::atomic<size_t> next_chunk_ = 0;
  std::exception_ptr failure_;
  /// Last, so that its destructor waits for the thread before the rest goes.
  std::future<void> decoding_;
};

}  // namespace tensortap
