#pragma once

#include <tensortap/codec.hpp>

#include "file.hpp"
#include "hdf5.hpp"

namespace tensortap::hdf5 {

/// A new file. It has a temporary name until `publish`, and is deleted if that never comes.
class Output {
 public:
  explicit Output(std::filesystem::path path);
  ~Output();
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  /// Starts a dataset, and any groups on the way to it. Its chunks follow.
  void begin(const std::string& name, hid_t type, const ChunkGrid& grid);
  /// Gives the current dataset a text attribute.
  void label(const char* name, std::string_view text);
  /// Stores a chunk of the current dataset, as `encode_chunk` made it.
  void write_chunk(const ChunkGrid& grid, int64_t chunk, std::span<const std::byte> encoded);
  /// Stores a whole one-dimensional dataset.
  template <typename Rows>
  void write(const std::string& name, hid_t type, const Rows& rows) {
    write(name, type, std::as_bytes(std::span(rows)), sizeof(rows[0]));
  }

  void publish();

 private:
  void write(const std::string& name, hid_t type, std::span<const std::byte> bytes, size_t width);

  std::filesystem::path path_;
  Id file_;
  Id link_settings_;
  Id chunked_;
  Id dataset_;
  std::optional<HiddenFromChildren> hidden_;
};

}  // namespace tensortap::hdf5
