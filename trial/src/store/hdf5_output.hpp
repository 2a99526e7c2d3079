#pragma once

#include <cstring>
#include <functional>
#include <ranges>

#include <tensortap/codec.hpp>

#include "store/hdf5_sink.hpp"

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
  void write_chunk(const ChunkGrid& grid, int64_t chunk, EncodedChunk encoded);
  /// Stores a whole one-dimensional dataset.
  template <std::ranges::random_access_range Rows>
  void write(const std::string& name, hid_t type, const Rows& rows) {
    constexpr size_t width = sizeof(std::ranges::range_value_t<Rows>);
    write(name, type, std::ssize(rows), width, [&](int64_t first, int64_t count, std::byte* out) {
      for (int64_t i = 0; i < count; ++i) {
        const auto& row = rows[first + i];
        std::memcpy(out + i * width, &row, width);
      }
    });
  }

  void publish();
  /// The size so far.
  size_t bytes() const { return sink_.size(); }

 private:
  using CopyRows = std::function<void(int64_t first, int64_t count, std::byte* out)>;
  void write(const std::string& name, hid_t type, int64_t rows, size_t width, const CopyRows& copy);

  std::filesystem::path path_;
  Sink sink_;
  Id file_;
  Id link_settings_;
  Id chunked_;
  Id dataset_;
};

}  // namespace tensortap::hdf5
