// HDF5's shuffle filter: the first byte of every element, then the second of every element, ...
#pragma once

#include <cstddef>

namespace tensortap {

/// `width` is 1, 2 or a multiple of 4. The buffers must not overlap.
void split_planes(const std::byte* elements, size_t count, size_t width, std::byte* planes);
void join_planes(const std::byte* planes, size_t count, size_t width, std::byte* elements);

}  // namespace tensortap
