#include <tensortap/codec.hpp>

#define ZSTD_STATIC_LINKING_ONLY  // For ZSTD_c_literalCompressionMode, unchanged since 1.4.
#include <zstd.h>

#include <cstring>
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

/// Whether a sample of the elements shows next to no runs, as in weights and unlike ReLU outputs.
bool is_dense(std::span<const std::byte> elements, size_t width) {
  constexpr size_t samples = 251;
  const size_t stride = elements.size() / width / samples * width;
  if (width > sizeof(float) || stride < 2 * width) return false;
  size_t repeats = 0;
  for (size_t at = 0; at < samples * stride; at += stride)
    repeats += std::memcmp(&elements[at], &elements[at + width], width) == 0 ? 1 : 0;
  return repeats < 4;
}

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
  configure(context, buffer.first(bytes), width);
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
