#pragma once

#include <algorithm>
#include <filesystem>

#include <tensortap/codec.hpp>

#include "store/file.hpp"
#include "store/hdf5.hpp"

namespace tensortap::hdf5 {

/// The chunks of a one-dimensional dataset, as they are stored.
struct EncodedRows {
  size_t rows = 0;
  size_t chunk_rows = 0;
  std::vector<std::byte> bytes;
  /// Where each chunk begins in `bytes`, and then the end.
  std::vector<size_t> starts{0};

  size_t chunks() const { return starts.size() - 1; }
  EncodedChunk chunk(size_t number) const {
    return {std::span(bytes).subspan(starts[number], starts[number + 1] - starts[number])};
  }
};

/// A dataset as `Output` writes them. Chunks are decoded here, so no filter is ever loaded.
class Dataset {
 public:
  /// Throws Error unless the dataset exists and has elements of `width` bytes.
  Dataset(hid_t file, const std::string& name, size_t width);

  const Shape& shape() const { return grid_.shape(); }
  int64_t count() const { return grid_.elements(); }

  /// Throws Error unless the file holds enough of it to make so many elements.
  void require_stored() const;
  /// Fills `out` with the elements from the `first` in row-major order.
  void read(int64_t first, std::span<std::byte> out) const;
  /// For a table: replaces what `out` holds, and keeps its memory.
  void read_encoded(EncodedRows& out) const;

 protected:
  /// Throws Error if it is far larger than any table in a file of this size.
  void require_table() const;

 private:
  EncodedChunk append_encoded(int64_t chunk, std::vector<std::byte>& out) const;

  Id dataset_;
  size_t width_;
  size_t file_bytes_;
  ChunkGrid grid_;
};

/// Keeps the last few files open, since reads come in runs.
class OpenFiles {
 public:
  /// For the files below `folder`.
  explicit OpenFiles(const std::filesystem::path& folder);

  /// Throws Error if the folder is no longer the one that was there at first.
  void require_same_folder() const;
  /// Valid until the next call.
  hid_t open(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  File folder_;
  std::vector<std::pair<std::filesystem::path, Id>> files_;
};

/// A one-dimensional dataset of a stats file.
template <typename Row>
class Table : public Dataset {
 public:
  Table(hid_t file, const std::string& name) : Dataset(file, name, sizeof(Row)) { require_table(); }

  std::vector<Row> rows() const { return rows(0, count()); }
  std::vector<Row> rows(int64_t first, int64_t end) const {
    std::vector<Row> rows(end - first);
    read(first, std::as_writable_bytes(std::span(rows)));
    return rows;
  }
};

}  // namespace tensortap::hdf5
