#include "hdf5_input.hpp"

#include <cstring>
#include <ranges>

#include <tensortap/error.hpp>

namespace tensortap::hdf5 {
namespace {

constexpr size_t most_open_files = 4;
constexpr size_t most_chunk_bytes = size_t{4} << 20;
/// A zstd frame's header and checksum. It bounds how many chunks a file can really have.
constexpr size_t least_encoded_bytes = 12;

Id open_dataset(hid_t file, const std::string& name) {
  const Session session;
  const Id access(H5Pcreate(H5P_DATASET_ACCESS));
  const H5L_elink_traverse_t refuse = [](auto...) { return herr_t{-1}; };
  check(H5Pset_elink_cb(access, refuse, nullptr));
  return Id(H5Dopen2(file, name.c_str(), access));
}

ChunkGrid grid_of(hid_t file, hid_t dataset, size_t width) {
  const Session session;
  if (H5Tget_size(Id(H5Dget_type(dataset))) != width) throw Error("a dataset has the wrong type");
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  const int rank =
      check(H5Sget_simple_extent_dims(Id(H5Dget_space(dataset)), sizes.data(), nullptr));
  const Shape shape(sizes.begin(), sizes.begin() + rank);
  double bytes = static_cast<double>(width);
  for (int dim = 0; dim < rank; ++dim) bytes *= static_cast<double>(sizes[dim]);
  if (bytes == 0 && rank == 1) return {shape, width};
  if (bytes == 0 || bytes > 0x1p60 ||
      H5Pget_chunk(Id(H5Dget_create_plist(dataset)), rank, sizes.data()) != rank) {
    throw Error("a dataset has an impossible size or layout");
  }
  ChunkGrid grid(shape, Shape(sizes.begin(), sizes.begin() + rank));
  hsize_t file_bytes = 0;
  check(H5Fget_filesize(file, &file_bytes));
  if (grid.chunk_elements() * width > most_chunk_bytes ||
      static_cast<hsize_t>(grid.chunks()) > file_bytes / least_encoded_bytes) {
    throw Error("a dataset claims more than the file can hold");
  }
  return grid;
}

}  // namespace

Dataset::Dataset(hid_t file, const std::string& name, size_t width)
    : dataset_(open_dataset(file, name)), width_(width), grid_(grid_of(file, dataset_, width)) {}

std::vector<std::byte> Dataset::encoded(int64_t chunk) const {
  const Session session;
  const Shape coordinates = grid_.origin(chunk);
  const std::vector<hsize_t> origin(coordinates.begin(), coordinates.end());
  hsize_t stored = 0;
  check(H5Dget_chunk_storage_size(dataset_, origin.data(), &stored));
  if (stored == 0 || stored > encoded_bound(most_chunk_bytes)) throw Error("a chunk is missing");
  std::vector<std::byte> bytes(stored);
  uint32_t skipped_filters = 0;
#if H5_VERS_MAJOR >= 2
  size_t room = bytes.size();
  check(
      H5Dread_chunk2(dataset_, H5P_DEFAULT, origin.data(), &skipped_filters, bytes.data(), &room));
#else
  check(H5Dread_chunk(dataset_, H5P_DEFAULT, origin.data(), &skipped_filters, bytes.data()));
#endif
  if (skipped_filters != 0) throw Error("a chunk is not shuffled and compressed");
  return bytes;
}

void Dataset::read(int64_t first, std::span<std::byte> out) const {
  const auto end = first + static_cast<int64_t>(out.size() / width_);
  if (first < 0 || first > count() || end > count()) throw Error("a dataset is too short");
  const auto chunks = std::views::iota(int64_t{0}, grid_.chunks());
  int64_t chunk = *std::ranges::partition_point(
      chunks, [&](int64_t index) { return grid_.first(index + 1) <= first; });
  const size_t chunk_bytes = grid_.chunk_elements() * width_;
  std::vector<std::byte> partial;
  for (; !out.empty(); ++chunk) {
    const int64_t skip = std::max<int64_t>(first - grid_.first(chunk), 0);
    const size_t size = std::min(out.size(), (grid_.count(chunk) - skip) * width_);
    if (size == chunk_bytes) {
      decode_chunk(encoded(chunk), width_, out.first(size));
    } else {
      partial.resize(chunk_bytes);
      decode_chunk(encoded(chunk), width_, partial);
      std::memcpy(out.data(), &partial[skip * width_], size);
    }
    out = out.subspan(size);
  }
}

hid_t OpenFiles::open(const std::filesystem::path& path) {
  for (const auto& [open_path, file] : files_) {
    if (open_path == path) return file;
  }
  if (!std::filesystem::is_regular_file(path)) throw Error("it is missing");
  const Session session;
  if (files_.size() == most_open_files) files_.erase(files_.begin());
  return files_.emplace_back(path, Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT))).second;
}

}  // namespace tensortap::hdf5
