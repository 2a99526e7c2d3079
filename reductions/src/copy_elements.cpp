// Gathers a row-major range of a strided tensor.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include <tensortap/tensor_view.hpp>

namespace tensortap {
namespace {

/// One dimension: its length, and the elements between neighbours in the source and the copy.
struct Axis {
  int64_t size;
  int64_t from;
  int64_t to;
};
using Axes = std::span<Axis>;

template <size_t Width>
using Element = std::array<std::byte, Width>;

/// Works in tiles, so that a transposed source is still read a whole cache line at a time.
template <typename T>
void copy_plane(Axis rows, Axis columns, const T* in, T* out) {
  if (columns.from == 1) {
    for (int64_t row = 0; row < rows.size; ++row) {
      std::memcpy(out + row * rows.to, in + row * rows.from, columns.size * sizeof(T));
    }
    return;
  }
  const int64_t tile = std::abs(rows.from) < std::abs(columns.from) ? 8 : columns.size;
  for (int64_t left = 0; left < columns.size; left += tile) {
    const int64_t right = std::min(left + tile, columns.size);
    for (int64_t row = 0; row < rows.size; ++row) {
      for (int64_t column = left; column < right; ++column) {
        out[row * rows.to + column] = in[row * rows.from + column * columns.from];
      }
    }
  }
}

template <typename T>
void copy_box(Axes axes, const T* in, T* out) {
  if (axes.size() <= 2) {
    copy_plane(axes.size() == 2 ? axes[0] : Axis{1, axes[0].from, 0}, axes.back(), in, out);
    return;
  }
  for (int64_t i = 0; i < axes[0].size; ++i) {
    copy_box(axes.subspan(1), in + i * axes[0].from, out + i * axes[0].to);
  }
}

/// Splits the range into whole slices of the first axis and the ragged ends around them.
template <typename T>
void copy_range(Axes axes, const T* in, int64_t first, int64_t count, T* out) {
  const Axis outer = axes[0];
  while (count > 0) {
    const T* slice = in + first / outer.to * outer.from;
    const int64_t skip = first % outer.to;
    int64_t copied = 0;
    if (skip != 0 || count < outer.to) {
      copied = std::min(count, outer.to - skip);
      copy_range(axes.subspan(1), slice, skip, copied, out);
    } else {
      std::array<Axis, max_rank> storage{};
      const Axes box(storage.begin(), std::ranges::copy(axes, storage.begin()).out);
      box[0].size = count / outer.to;
      copied = box[0].size * outer.to;
      std::ranges::sort(box.first(box.size() - 1), std::greater(),
                        [](const Axis& axis) { return std::abs(axis.from); });
      copy_box(box, slice, out);
    }
    first += copied;
    count -= copied;
    out += copied;
  }
}

template <size_t Width>
void copy_strided(const TensorView& tensor, int64_t first, int64_t count, void* out) {
  std::array<Axis, max_rank> axes{};
  size_t rank = 0;
  int64_t inner = tensor.count();
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    Axis axis{tensor.shape[dim], tensor.strides[dim], inner /= tensor.shape[dim]};
    if (axis.size == 1) continue;
    if (rank > 0 && axes[rank - 1].from == axis.size * axis.from) axis.size *= axes[--rank].size;
    axes[rank++] = axis;
  }
  copy_range(Axes(axes).first(rank), static_cast<const Element<Width>*>(tensor.data), first, count,
             static_cast<Element<Width>*>(out));
}

}  // namespace

void copy_elements(const TensorView& tensor, int64_t first, int64_t count, void* out) {
  if (count == 0) return;
  const size_t width = size_of(tensor.dtype);
  if (tensor.contiguous()) {
    std::memcpy(out, static_cast<const std::byte*>(tensor.data) + first * width, count * width);
    return;
  }
  switch (width) {
    case 1:
      return copy_strided<1>(tensor, first, count, out);
    case 2:
      return copy_strided<2>(tensor, first, count, out);
    case 4:
      return copy_strided<4>(tensor, first, count, out);
    case 8:
      return copy_strided<8>(tensor, first, count, out);
    default:
      return copy_strided<16>(tensor, first, count, out);
  }
}

}  // namespace tensortap
