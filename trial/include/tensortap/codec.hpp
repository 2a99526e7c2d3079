// How a tensor is cut into chunks, and how a chunk is compressed.
#pragma once

#include <cstddef>
#include <span>

#include <tensortap/tensor_view.hpp>

namespace tensortap {

/// An HDF5 chunking in which every chunk is one row-major run of elements: chunks are 1 wide on the
/// axes before one axis, and whole on the axes after it. A 0-d tensor counts as one of shape [1].
class ChunkGrid {
 public:
  /// Picks chunks of about `target_bytes`.
  ChunkGrid(std::span<const int64_t> shape, size_t width, size_t target_bytes = size_t{512} << 10);
  /// Takes the chunks that a file has. Throws Error if they are not of this kind.
  ChunkGrid(Shape shape, Shape chunk_shape);

  const Shape& shape() const { return shape_; }
  const Shape& chunk_shape() const { return chunk_shape_; }
  /// The elements in the whole tensor.
  int64_t elements() const;
  int64_t chunks() const;
  /// The elements in a chunk, counting the zeros that pad one at an edge.
  int64_t chunk_elements() const;
  /// The row-major place of a chunk's first element.
  int64_t first(int64_t chunk) const;
  /// The tensor's elements in a chunk.
  int64_t count(int64_t chunk) const;
  /// The coordinates of a chunk's first element.
  Shape origin(int64_t chunk) const;

 private:
  int64_t chunks_along_axis() const;

  Shape shape_;
  Shape chunk_shape_;
  size_t axis_ = 0;
  /// The elements in one slice of `axis_`.
  int64_t slice_ = 1;
};

/// Copies a chunk of `tensor` to the start of `buffer`, pads it, and returns its size in bytes.
size_t fill_chunk(const TensorView& tensor, const ChunkGrid& grid, int64_t chunk,
                  std::span<std::byte> buffer);

/// The room that `encode_chunk` needs for a chunk of `bytes`.
size_t encoded_bound(size_t bytes);

/// A chunk as it is stored.
struct EncodedChunk {
  /// One zstd frame, in memory that someone else owns.
  std::span<const std::byte> frame;
  /// Whether the frame holds every element's first byte, then every second byte, and so on.
  bool shuffled = true;
};

/// Compresses, in place, the first `bytes` of `buffer`: elements of `width` bytes. They are
/// shuffled first, unless they repeat and come out smaller without. Any thread may call it.
EncodedChunk encode_chunk(std::span<std::byte> buffer, size_t bytes, size_t width);

/// The reverse. Throws Error unless `encoded` is intact and fills `out` exactly.
void decode_chunk(EncodedChunk encoded, size_t width, std::span<std::byte> out);

}  // namespace tensortap
