#pragma once

#include <tensortap/writer.hpp>

#include "pipeline/buffer_pool.hpp"
#include "record/later.hpp"

namespace tensortap {

/// A piece of a tensor in staging memory.
struct Chunk {
  std::shared_ptr<ValueHeader> header;
  int64_t index;
  /// The loss scale, for a gradient.
  Number scale;
  BufferPool::Buffer buffer;
  /// Set if a GPU is still filling the buffer.
  std::shared_ptr<Fence> fence{};

  /// What `encode` has made of it.
  struct Encoded {
    /// In `buffer`; empty after a failure.
    EncodedChunk chunk;
    DType dtype;
    std::string failure{};
  };
  std::optional<Encoded> encoded{};

  /// The size of buffer that a chunk needs.
  static size_t room(const ValueHeader& header, const Number& scale);
  /// Copies the chunk's elements out of `tensor`, or has its GPU do so.
  void fill(const TensorView& tensor);
  /// Whether `encode` would not have to wait for a GPU.
  bool filled() const { return (!fence || fence->done()) && scale.ready(); }
  /// Waits for the elements, and unscales and compresses them in place.
  Encoded encode() const;
  void write(Writer& writer) const;
};

}  // namespace tensortap
