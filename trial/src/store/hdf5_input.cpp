#include "store/hdf5_input.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstring>
#include <ranges>

#include <tensortap/error.hpp>

namespace tensortap::hdf5 {
namespace {

constexpr size_t most_open_files = 4;
constexpr size_t most_chunk_bytes = size_t{4} << 20;
/// zstd spends at least 4 bytes on a block of 128 KiB.
constexpr size_t most_compression = 32768;
/// A table's chunks are smaller and have a block for each column. Past its first bytes, this bounds
/// how much larger than its file a table can be.
constexpr size_t most_table_compression = 2048;
constexpr size_t table_bytes_always_allowed = size_t{16} << 20;

/// While this lives, HDF5 has nowhere to look for plugins. A group may name any filter for its list
/// of links, and on a file that it cannot open HDF5 loads every plugin, even if they are disabled.
class NoPlugins {
 public:
  NoPlugins() {
    unsigned count = 0;
    check(H5PLsize(&count));
    while (count-- > 0) {
      std::string& path = paths_.emplace_back(check(H5PLget(count, nullptr, 0)), '\0');
      check(H5PLget(count, path.data(), path.size() + 1));
      check(H5PLremove(count));
    }
  }
  ~NoPlugins() {
    for (const std::string& path : paths_ | std::views::reverse) H5PLappend(path.c_str());
  }
  NoPlugins(const NoPlugins&) = delete;
  NoPlugins& operator=(const NoPlugins&) = delete;

 private:
  Session session_;
  std::vector<std::string> paths_;
};

Id open_dataset(hid_t file, const std::string& name) {
  const NoPlugins no_plugins;
  const Id access(H5Pcreate(H5P_DATASET_ACCESS));
  const H5L_elink_traverse_t refuse = [](auto...) { return herr_t{-1}; };
  check(H5Pset_elink_cb(access, refuse, nullptr));
  return Id(H5Dopen2(file, name.c_str(), access));
}

size_t size_of_file(hid_t file) {
  const Session session;
  hsize_t bytes = 0;
  check(H5Fget_filesize(file, &bytes));
  return bytes;
}

ChunkGrid grid_of(hid_t dataset, size_t width) {
  const Session session;
  // The layout comes first: asking for the size of a virtual dataset opens other files.
  const Id settings(H5Dget_create_plist(dataset));
  if (H5Pget_layout(settings) == H5D_VIRTUAL) throw Error("a dataset lies in other files");
  if (H5Tget_size(Id(H5Dget_type(dataset))) != width) throw Error("a dataset has the wrong type");
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  const int rank =
      check(H5Sget_simple_extent_dims(Id(H5Dget_space(dataset)), sizes.data(), nullptr));
  const Shape shape(sizes.begin(), sizes.begin() + rank);
  double bytes = static_cast<double>(width);
  for (int dim = 0; dim < rank; ++dim) bytes *= static_cast<double>(sizes[dim]);
  if (bytes == 0 && rank == 1) return {shape, width};
  if (rank == 0 || bytes == 0 || bytes > 0x1p60 ||
      H5Pget_chunk(settings, rank, sizes.data()) != rank) {
    throw Error("a dataset has an impossible size or layout");
  }
  ChunkGrid grid(shape, Shape(sizes.begin(), sizes.begin() + rank));
  if (grid.chunk_elements() * width > most_chunk_bytes) throw Error("a chunk is too large");
  return grid;
}

[[noreturn]] void claims_too_much() { throw Error("a dataset claims more than the file holds"); }

}  // namespace

Dataset::Dataset(hid_t file, const std::string& name, size_t width)
    : dataset_(open_dataset(file, name)),
      width_(width),
      file_bytes_(size_of_file(file)),
      grid_(grid_of(dataset_, width)) {
  if (std::cmp_greater(grid_.chunks(), file_bytes_)) claims_too_much();
}

void Dataset::require_stored() const {
  const Session session;
  const size_t stored = std::min<size_t>(H5Dget_storage_size(dataset_), file_bytes_);
  if (count() * width_ > stored * most_compression) claims_too_much();
}

void Dataset::require_table() const {
  if (shape().size() != 1) throw Error("a table has several dimensions");
  if (count() * width_ > table_bytes_always_allowed + file_bytes_ * most_table_compression)
    claims_too_much();
}

EncodedChunk Dataset::append_encoded(int64_t chunk, std::vector<std::byte>& out) const {
  const Session session;
  const Shape coordinates = grid_.origin(chunk);
  const std::vector<hsize_t> origin(coordinates.begin(), coordinates.end());
  hsize_t stored = 0;
  check(H5Dget_chunk_storage_size(dataset_, origin.data(), &stored));
  if (stored == 0) throw Error("a chunk is missing");
  if (stored > file_bytes_ - out.size()) claims_too_much();
  out.resize(out.size() + stored);
  const std::span<std::byte> bytes = std::span(out).last(stored);
  uint32_t skipped_filters = 0;
#if H5_VERS_MAJOR >= 2
  size_t room = bytes.size();
  check(
      H5Dread_chunk2(dataset_, H5P_DEFAULT, origin.data(), &skipped_filters, bytes.data(), &room));
#else
  check(H5Dread_chunk(dataset_, H5P_DEFAULT, origin.data(), &skipped_filters, bytes.data()));
#endif
  if ((skipped_filters & ~shuffle_skipped) != 0) throw Error("a chunk is not compressed");
  return {bytes, skipped_filters == 0};
}

void Dataset::read_encoded(EncodedRows& out) const {
  out.rows = count();
  out.chunk_rows = grid_.chunk_elements();
  out.bytes.clear();
  out.bytes.reserve(file_bytes_);
  out.starts = {0};
  for (int64_t chunk = 0; chunk < grid_.chunks(); ++chunk) {
    if (!append_encoded(chunk, out.bytes).shuffled) throw Error("a table is not shuffled");
    out.starts.push_back(out.bytes.size());
  }
}

void Dataset::read(int64_t first, std::span<std::byte> out) const {
  const auto end = first + static_cast<int64_t>(out.size() / width_);
  if (first < 0 || first > count() || end > count()) throw Error("a dataset is too short");
  const auto chunks = std::views::iota(int64_t{0}, grid_.chunks());
  int64_t chunk = *std::ranges::partition_point(
      chunks, [&](int64_t index) { return grid_.first(index + 1) <= first; });
  const size_t chunk_bytes = grid_.chunk_elements() * width_;
  std::vector<std::byte> frame;
  thread_local std::vector<std::byte> partial;
  for (; !out.empty(); ++chunk) {
    frame.clear();
    const EncodedChunk encoded = append_encoded(chunk, frame);
    const int64_t skip = std::max<int64_t>(first - grid_.first(chunk), 0);
    const size_t size = std::min(out.size(), (grid_.count(chunk) - skip) * width_);
    if (size == chunk_bytes) {
      decode_chunk(encoded, width_, out.first(size));
    } else {
      partial.resize(chunk_bytes);
      decode_chunk(encoded, width_, partial);
      std::memcpy(out.data(), &partial[skip * width_], size);
    }
    out = out.subspan(size);
  }
}

OpenFiles::OpenFiles(const std::filesystem::path& folder)
    : path_(absolute(folder)), folder_(path_, O_PATH) {}

void OpenFiles::require_same_folder() const {
  if (folder_.is_at(path_)) return;
  throw Error(fmt::format("{} has been deleted or replaced since it was opened; open it again",
                          path_.string()));
}

hid_t OpenFiles::open(const std::filesystem::path& path) {
  for (const auto& [open_path, file] : files_) {
    if (open_path == path) return file;
  }
  require_same_folder();
  require_plain_file(path);
  const NoPlugins no_plugins;
  if (files_.size() == most_open_files) files_.erase(files_.begin());
  return files_.emplace_back(path, Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT))).second;
}

}  // namespace tensortap::hdf5
