#pragma once

#include <algorithm>
#include <filesystem>

#include <tensortap/codec.hpp>

#include "hdf5.hpp"

namespace tensortap::hdf5 {

/// A dataset as `Output` writes them. Chunks are decoded here, so no filter is ever loaded.
class Dataset {
 public:
  /// Throws Error unless the dataset exists and has elements of `width` bytes.
  Dataset(hid_t file, const std::string& name, size_t width);

  const Shape& shape() const { return grid_.shape(); }
  int64_t count() const { return grid_.elements(); }

  /// Fills `out` with the elements from the `first` in row-major order.
  void read(int64_t first, std::span<std::byte> out) const;

 private:
  std::vector<std::byte> encoded(int64_t chunk) const;

  Id dataset_;
  size_t width_;
  ChunkGrid grid_;
};

/// Keeps the last few files open, since reads come in runs.
class OpenFiles {
 public:
  /// Valid until the next call.
  hid_t open(const std::filesystem::path& path);

 private:
  std::vector<std::pair<std::filesystem::path, Id>> files_;
};

/// Rows `first` to `end` of a one-dimensional dataset; by default, all of them.
template <typename Row>
std::vector<Row> read_rows(hid_t file, const std::string& name, int64_t first = 0,
                           int64_t end = -1) {
  const Dataset dataset(file, name, sizeof(Row));
  std::vector<Row> rows(
      std::clamp<int64_t>(end < 0 ? dataset.count() : end - first, 0, dataset.count()));
  dataset.read(first, std::as_writable_bytes(std::span(rows)));
  return rows;
}

}  // namespace tensortap::hdf5
