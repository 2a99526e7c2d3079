// Quick looks at how a chunk's elements repeat, which decide how it is compressed.
#pragma once

#include <cstddef>
#include <span>

namespace tensortap {

/// Whether a sample of the elements shows next to no runs, as in weights and unlike ReLU outputs.
bool is_dense(std::span<const std::byte> elements, size_t width);

/// Whether most elements are zero, or other values come again, as a picture's pixels and an
/// embedding's rows do. zstd pays for such a repeat once, but in a shuffled chunk once a plane.
bool may_be_smaller_unshuffled(std::span<const std::byte> elements, size_t width);

}  // namespace tensortap
