#include "format/file_checksum.hpp"

#include <fcntl.h>
#include <xxhash.h>

#include <memory>
#include <vector>

#include <tensortap/error.hpp>

namespace tensortap {
namespace {

uint64_t checksum_of(const File& file, size_t size) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_64bits_reset(state.get());
  std::vector<std::byte> block(size_t{64} << 10);
  for (size_t at = 0; at < size; at += block.size()) {
    block.resize(std::min(block.size(), size - at));
    if (!file.read(at, block)) throw Error("it is cut short");
    XXH3_64bits_update(state.get(), block.data(), block.size());
  }
  return XXH3_64bits_digest(state.get());
}

}  // namespace

void append_file_checksum(const File& file) {
  const size_t size = file.size();
  const uint64_t checksum = checksum_of(file, size);
  file.write(size, std::as_bytes(std::span(&checksum, 1)));
}

void check_file_checksum(const std::filesystem::path& path) {
  require_plain_file(path);
  const File file(path, O_RDONLY);
  uint64_t stored = 0;
  const size_t size = std::max(file.size(), sizeof(stored)) - sizeof(stored);
  if (!file.read(size, std::as_writable_bytes(std::span(&stored, 1))) ||
      stored != checksum_of(file, size)) {
    throw Error("it does not match its checksum");
  }
}

}  // namespace tensortap
