#include "pipeline/chunk.hpp"

#include <bit>

#include "record/loss_scale.hpp"

namespace tensortap {

size_t Chunk::room(const ValueHeader& header, const Number& scale) {
  const bool may_widen = !scale.known() || divides(scale.get());
  const size_t width = size_of(may_widen ? unscaled_type(header.dtype) : header.dtype);
  return encoded_bound(std::bit_ceil(header.grid.chunk_elements() * width));
}

void Chunk::fill(const TensorView& tensor) {
  const ChunkGrid& grid = header->grid;
  if (!tensor.on_gpu()) {
    fill_chunk(tensor, grid, index, BufferPool::bytes(buffer));
    return;
  }
  const size_t width = size_of(tensor.dtype);
  std::fill(buffer.get() + grid.count(index) * width, buffer.get() + grid.chunk_elements() * width,
            std::byte{0});
  fence = launch_copy(tensor, grid.first(index), grid.count(index), buffer.get());
}

Chunk::Encoded Chunk::encode() const {
  DType dtype = header->dtype;
  try {
    if (fence) fence->wait();
    const Shape elements{header->grid.chunk_elements()};
    if (divides(scale.get())) {
      const Array divided = unscaled(TensorView{buffer.get(), dtype, elements}, scale.get());
      std::ranges::copy(divided.bytes, buffer.get());
      dtype = divided.dtype;
    }
    return {encode_chunk(BufferPool::bytes(buffer), elements[0] * size_of(dtype), size_of(dtype)),
            dtype};
  } catch (const std::exception& error) {
    return {{}, dtype, error.what()};
  }
}

void Chunk::write(Writer& writer) const {
  const Encoded result = encoded.value_or(Encoded{{}, header->dtype});
  if (result.chunk.frame.empty()) return writer.lose_value(result.failure);
  ValueHeader stored = *header;
  stored.dtype = result.dtype;
  writer.write_chunk(stored, index, result.chunk);
}

}  // namespace tensortap
