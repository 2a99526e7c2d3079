#include <tensortap/codec.hpp>

#define ZSTD_STATIC_LINKING_ONLY  // For ZSTD_c_literalCompressionMode, unchanged since 1.4.
#include <zstd.h>

#include <algorithm>
#include <memory>

#include <tensortap/error.hpp>

#include "format/byte_planes.hpp"
#include "format/shuffle_choice.hpp"

namespace tensortap {
namespace {

/// A plane this long pays for an entropy table of its own, so it gets its own zstd block.
constexpr size_t least_block_bytes = 512;
/// Anything wider is a table's row, and is always shuffled.
constexpr size_t widest_element = 16;

size_t checked(size_t result) {
  if (ZSTD_isError(result) != 0) throw Error(std::string("zstd: ") + ZSTD_getErrorName(result));
  return result;
}

/// What a thread keeps from one chunk to the next.
template <typename Context, Context* (*create)(), size_t (*destroy)(Context*)>
struct Workspace {
  std::unique_ptr<Context, decltype(destroy)> context{create(), destroy};
  std::vector<std::byte> memory;

  std::span<std::byte> room(size_t bytes) {
    memory.resize(std::max(memory.size(), bytes));
    return memory;
  }
};

void configure(ZSTD_CCtx* context, std::span<const std::byte> elements, size_t width) {
  const auto set = [&](ZSTD_cParameter parameter, int value) {
    checked(ZSTD_CCtx_setParameter(context, parameter, value));
  };
  checked(ZSTD_CCtx_reset(context, ZSTD_reset_session_and_parameters));
  checked(ZSTD_CCtx_setPledgedSrcSize(context, elements.size()));
  set(ZSTD_c_compressionLevel, 1);
  set(ZSTD_c_checksumFlag, 1);
  if (width == 1) return;
  // Planes of numbers hold few repeats, and short matches cost more than entropy coding does.
  set(ZSTD_c_minMatch, 7);
  set(ZSTD_c_hashLog, 6);
  if (!is_dense(elements, width)) return;
  // It looks for matches at few places, which by default would also turn entropy coding off.
  set(ZSTD_c_targetLength, 16);
  set(ZSTD_c_literalCompressionMode, 1);
}

/// Makes one frame of `width` planes at the start of `buffer`.
std::span<const std::byte> compress(ZSTD_CCtx* context, std::span<const std::byte> planes,
                                    size_t width, std::span<std::byte> buffer) {
  const size_t plane = planes.size() / width;
  const size_t block = plane >= least_block_bytes ? plane : planes.size();
  ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
  for (size_t at = 0; at < planes.size(); at += block) {
    ZSTD_inBuffer in{&planes[at], block, 0};
    const ZSTD_EndDirective directive = at + block < planes.size() ? ZSTD_e_flush : ZSTD_e_end;
    if (checked(ZSTD_compressStream2(context, &out, &in, directive)) != 0) {
      throw Error("zstd: the chunk outgrew its buffer");
    }
  }
  return buffer.first(out.pos);
}

}  // namespace

size_t fill_chunk(const TensorView& tensor, const ChunkGrid& grid, int64_t chunk,
                  std::span<std::byte> buffer) {
  const size_t width = size_of(tensor.dtype);
  const std::span<std::byte> padded = buffer.first(grid.chunk_elements() * width);
  copy_elements(tensor, grid.first(chunk), grid.count(chunk), padded.data());
  std::ranges::fill(padded.subspan(grid.count(chunk) * width), std::byte{0});
  return padded.size();
}

size_t encoded_bound(size_t bytes) {
  return ZSTD_compressBound(bytes) + bytes / least_block_bytes * 3;
}

EncodedChunk encode_chunk(std::span<std::byte> buffer, size_t bytes, size_t width) {
  thread_local Workspace<ZSTD_CCtx, ZSTD_createCCtx, ZSTD_freeCCtx> workspace;
  ZSTD_CCtx* context = workspace.context.get();
  const std::span<const std::byte> elements = buffer.first(bytes);
  const std::span<std::byte> room = workspace.room(bytes + encoded_bound(bytes));
  const std::span<std::byte> planes = room.first(bytes);
  split_planes(elements.data(), bytes / width, width, planes.data());

  std::span<const std::byte> plain;
  if (width > 1 && width <= widest_element && may_be_smaller_unshuffled(elements, width)) {
    configure(context, elements, 1);
    plain = compress(context, elements, 1, room.subspan(bytes));
  }
  configure(context, elements, width);
  const std::span<const std::byte> shuffled = compress(context, planes, width, buffer);
  if (plain.empty() || shuffled.size() <= plain.size()) return {shuffled};
  std::ranges::copy(plain, buffer.begin());
  return {buffer.first(plain.size()), false};
}

void decode_chunk(EncodedChunk encoded, size_t width, std::span<std::byte> out) {
  thread_local Workspace<ZSTD_DCtx, ZSTD_createDCtx, ZSTD_freeDCtx> workspace;
  std::byte* bytes = encoded.shuffled ? workspace.room(out.size()).data() : out.data();
  const size_t size = checked(ZSTD_decompressDCtx(workspace.context.get(), bytes, out.size(),
                                                  encoded.frame.data(), encoded.frame.size()));
  if (size != out.size()) throw Error("a chunk has the wrong size");
  if (encoded.shuffled) join_planes(bytes, size / width, width, out.data());
}

}  // namespace tensortap
