#pragma once

#include <chrono>
#include <map>

#include <tensortap/writer.hpp>

#include "store/hdf5_output.hpp"

namespace tensortap {

/// Writes an attempt's values files, one after another.
class ValueFiles {
 public:
  explicit ValueFiles(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Call it before a tensor's first chunk. It forgets an earlier value whose record never came.
  void forget(const ValueHeader& header);
  /// Stores a chunk in the open file, opening one if need be. After an exception, call `abandon`.
  void write_chunk(const ValueHeader& header, const std::string& tensor, int64_t chunk,
                   EncodedChunk encoded);
  /// Says that no more chunks of the current tensor will come.
  void end_tensor() { busy_ = false; }
  /// The file that holds a record's elements, if they were stored. The entry is then forgotten.
  std::optional<uint32_t> take_file_of(const Record& record);

  /// Whether a tensor is half written, which rules out `publish`.
  bool busy() const { return busy_; }
  bool open() const { return file_.has_value(); }
  /// Whether a file is open and has been for long enough.
  bool old() const;
  /// Gives the open file, if any, its real name. After an exception, call `abandon`.
  void publish();
  /// Deletes the open file, if any, and returns its number.
  std::optional<uint32_t> abandon();
  /// The size of the files so far.
  size_t bytes() const { return published_bytes_ + (file_ ? file_->bytes() : 0); }

 private:
  using Clock = std::chrono::steady_clock;

  std::filesystem::path folder_;
  std::optional<hdf5::Output> file_;
  uint32_t number_ = 0;
  size_t published_bytes_ = 0;
  /// When the open file is old.
  Clock::time_point due_;
  bool busy_ = false;
  /// By tensor and part, for records that have not come yet.
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> stored_;
};

}  // namespace tensortap
