#include "store/hdf5_output.hpp"

#include "format/file_checksum.hpp"
#include "format/file_names.hpp"

namespace tensortap::hdf5 {
namespace {

/// Small enough that one tensor's statistics are cheap to pick out of a table.
constexpr size_t table_chunk_bytes = size_t{320} << 10;

std::vector<hsize_t> sizes(const Shape& shape) { return {shape.begin(), shape.end()}; }

}  // namespace

Output::Output(std::filesystem::path path)
    : path_(std::move(path)), sink_(file_names::unfinished(path_)) {
  const Session session;
  const Id access(H5Pcreate(H5P_FILE_ACCESS));
  sink_.attach(access);
  // The 1.10 format checksums its metadata, and spends a seventh as much on each dataset.
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));

  link_settings_ = Id(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_create_intermediate_group(link_settings_, 1));
  check(H5Pset_char_encoding(link_settings_, H5T_CSET_UTF8));
  chunked_ = Id(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_obj_track_times(chunked_, false));
  check(H5Pset_shuffle(chunked_));
  const unsigned level = 1;
  check(H5Pset_filter(chunked_, zstd_filter, H5Z_FLAG_OPTIONAL, 1, &level));

  file_ = Id(H5Fcreate(file_names::unfinished(path_).c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access));
}

Output::~Output() {
  // Once another run has taken the directory, the name may be that of its file.
  std::error_code ignored;
  if (sink_.file().is_at(file_names::unfinished(path_)))
    remove(file_names::unfinished(path_), ignored);
}

void Output::begin(const std::string& name, hid_t type, const ChunkGrid& grid) {
  const Session session;
  const auto rank = static_cast<int>(grid.shape().size());
  const Id space(H5Screate_simple(rank, sizes(grid.shape()).data(), nullptr));
  check(H5Pset_chunk(chunked_, rank, sizes(grid.chunk_shape()).data()));
  const hid_t settings = grid.chunks() > 0 ? hid_t{chunked_} : H5P_DEFAULT;
  dataset_ =
      Id(H5Dcreate2(file_, name.c_str(), type, space, link_settings_, settings, H5P_DEFAULT));
}

void Output::label(const char* name, std::string_view text) {
  const Session session;
  const Id type(H5Tcopy(H5T_C_S1));
  check(H5Tset_size(type, text.size()));
  check(H5Tset_strpad(type, H5T_STR_NULLPAD));
  const Id space(H5Screate(H5S_SCALAR));
  const Id attribute(H5Acreate2(dataset_, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
  check(
      H5Awrite(attribute, type, text.data()));  // NOLINT(bugprone-suspicious-stringview-data-usage)
}

void Output::write_chunk(const ChunkGrid& grid, int64_t chunk, EncodedChunk encoded) {
  const Session session;
  check(H5Dwrite_chunk(dataset_, H5P_DEFAULT, encoded.shuffled ? 0 : shuffle_skipped,
                       sizes(grid.origin(chunk)).data(), encoded.frame.size(),
                       encoded.frame.data()));
  sink_.check();
}

void Output::write(const std::string& name, hid_t type, int64_t rows, size_t width,
                   const CopyRows& copy) {
  const ChunkGrid grid(Shape{rows}, width, table_chunk_bytes);
  begin(name, type, grid);
  const size_t chunk_bytes = grid.chunk_elements() * width;
  std::vector<std::byte> buffer(encoded_bound(chunk_bytes));
  for (int64_t chunk = 0; chunk < grid.chunks(); ++chunk) {
    const size_t size = grid.count(chunk) * width;
    copy(grid.first(chunk), grid.count(chunk), buffer.data());
    std::memset(buffer.data() + size, 0, chunk_bytes - size);
    write_chunk(grid, chunk, encode_chunk(buffer, chunk_bytes, width));
  }
}

void Output::publish() {
  {
    const Session session;
    dataset_ = Id();
    check(H5Fclose(file_.release()));
  }
  sink_.check();
  append_file_checksum(sink_.file());
  sink_.file().sync();
  rename_and_sync(file_names::unfinished(path_), path_);
}

}  // namespace tensortap::hdf5
