#pragma once

#include <chrono>
#include <map>

#include <tensortap/writer.hpp>

#include "hdf5_output.hpp"

namespace tensortap {

/// Writes an attempt's values files, one after another.
class ValueFiles {
 public:
  explicit ValueFiles(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Stores a chunk in the open file, opening one if need be. After an exception, call `abandon`.
  void write_chunk(const ValueHeader& header, const std::string& tensor, int64_t chunk,
                   std::span<const std::byte> encoded);
  /// The file that holds a record's elements, if they were stored. Each is answered once.
  std::optional<uint32_t> take_file_of(const Record& record);

  /// Whether a tensor is half written, which rules out `publish`.
  bool busy() const { return busy_; }
  bool open() const { return file_.has_value(); }
  /// Whether a file is open and has been for long enough.
  bool old() const;
  /// Gives the open file, if any, its real name. After an exception, call `abandon`.
  void publish();
  /// Deletes the open file, and returns its number.
  uint32_t abandon();

 private:
  std::filesystem::path folder_;
  std::optional<hdf5::Output> file_;
  uint32_t number_ = 0;
  std::chrono::steady_clock::time_point opened_;
  bool busy_ = false;
  /// By tensor and part, for records that have not come yet.
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> stored_;
};

}  // namespace tensortap
