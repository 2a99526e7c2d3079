#include <tensortap/codec.hpp>

#include <zstd.h>

#include <memory>

#include <tensortap/error.hpp>

#include "byte_planes.hpp"

namespace tensortap {
namespace {

/// A plane this long pays for an entropy table of its own, so it gets its own zstd block.
constexpr size_t least_block_bytes = 512;

size_t checked(size_t result) {
  if (ZSTD_isError(result) != 0) throw Error(std::string("zstd: ") + ZSTD_getErrorName(result));
  return result;
}

/// What a thread keeps from one chunk to the next.
template <typename Context, Context* (*create)(), size_t (*destroy)(Context*)>
struct Workspace {
  std::unique_ptr<Context, decltype(destroy)> context{create(), destroy};
  std::vector<std::byte> planes;

  std::byte* room(size_t bytes) {
    planes.resize(std::max(planes.size(), bytes));
    return planes.data();
  }
};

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

size_t encode_chunk(std::span<std::byte> buffer, size_t bytes, size_t width) {
  thread_local Workspace<ZSTD_CCtx, ZSTD_createCCtx, ZSTD_freeCCtx> workspace;
  std::byte* planes = workspace.room(bytes);
  const size_t plane = bytes / width;
  split_planes(buffer.data(), plane, width, planes);

  ZSTD_CCtx* context = workspace.context.get();
  checked(ZSTD_CCtx_reset(context, ZSTD_reset_session_and_parameters));
  checked(ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 1));
  checked(ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1));
  if (width > 1) {
    // Planes of numbers hold few repeats, and short matches cost more than entropy coding does.
    checked(ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, 7));
    checked(ZSTD_CCtx_setParameter(context, ZSTD_c_hashLog, 6));
  }
  checked(ZSTD_CCtx_setPledgedSrcSize(context, bytes));
  const size_t block = plane >= least_block_bytes ? plane : bytes;
  ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
  for (size_t at = 0; at < bytes; at += block) {
    ZSTD_inBuffer in{planes + at, block, 0};
    const ZSTD_EndDirective directive = at + block < bytes ? ZSTD_e_flush : ZSTD_e_end;
    if (checked(ZSTD_compressStream2(context, &out, &in, directive)) != 0) {
      throw Error("zstd: the chunk outgrew its buffer");
    }
  }
  return out.pos;
}

void decode_chunk(std::span<const std::byte> encoded, size_t width, std::span<std::byte> out) {
  thread_local Workspace<ZSTD_DCtx, ZSTD_createDCtx, ZSTD_freeDCtx> workspace;
  std::byte* planes = workspace.room(out.size());
  const size_t size = checked(ZSTD_decompressDCtx(workspace.context.get(), planes, out.size(),
                                                  encoded.data(), encoded.size()));
  if (size != out.size()) throw Error("a chunk has the wrong size");
  join_planes(planes, size / width, width, out.data());
}

}  // namespace tensortap
