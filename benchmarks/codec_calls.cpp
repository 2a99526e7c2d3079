// The codec and plain zstd for native.py. Each call returns its seconds, and the encoded size.

#include <zstd.h>

#include <chrono>
#include <cstring>

#include <tensortap/codec.hpp>

namespace {

using Bytes = std::span<const std::byte>;
constexpr size_t chunk_bytes = size_t{512} << 10;

double seconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Encodes each chunk from a staging buffer, as the hook does, and decodes it again.
std::pair<double, double> there_and_back(Bytes data, size_t width, size_t& encoded) {
  static std::vector<std::byte> staged(tensortap::encoded_bound(chunk_bytes));
  static std::vector<std::byte> decoded(chunk_bytes);
  std::pair<double, double> seconds;
  for (encoded = 0; !data.empty(); data = data.subspan(std::min(data.size(), chunk_bytes))) {
    const size_t bytes = std::min(data.size(), chunk_bytes);
    std::memcpy(staged.data(), data.data(), bytes);
    tensortap::EncodedChunk chunk;
    seconds.first += seconds_of([&] { chunk = tensortap::encode_chunk(staged, bytes, width); });
    seconds.second +=
        seconds_of([&] { tensortap::decode_chunk(chunk, width, {decoded.data(), bytes}); });
    encoded += chunk.frame.size();
  }
  return seconds;
}

}  // namespace

extern "C" double timed_encode(const std::byte* data, size_t bytes, size_t width, size_t* encoded) {
  return there_and_back({data, bytes}, width, *encoded).first;
}

extern "C" double timed_decode(const std::byte* data, size_t bytes, size_t width, size_t* encoded) {
  return there_and_back({data, bytes}, width, *encoded).second;
}

extern "C" double timed_plain_zstd(const std::byte* data, size_t bytes, size_t /*width*/,
                                   size_t* encoded) {
  std::vector<std::byte> out(ZSTD_compressBound(bytes));
  return seconds_of([&] { *encoded = ZSTD_compress(out.data(), out.size(), data, bytes, 1); });
}
