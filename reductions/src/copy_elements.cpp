// Gathers a row-major range of a strided tensor.

#include <hwy/highway.h>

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

/// The columns of a transposed source that are copied together: few enough to stay in the cache.
constexpr int64_t band = 64;
constexpr int64_t cache_line_bytes = 64;
/// How many elements make the side of a square that is transposed in registers.
template <typename T>
constexpr int64_t side = 16 / sizeof(T);

/// Interleaving the first half of the vectors with the second, often enough, transposes them.
template <typename T>
HWY_ATTR HWY_INLINE void transpose_square(const T* in, int64_t from, T* out, int64_t to) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<hwy::UnsignedFromSize<sizeof(T)>> d;
  std::array<hn::Vec<decltype(d)>, side<T>> now;
#pragma GCC unroll 16
  for (int64_t i = 0; i < side<T>; ++i)
    now[i] = hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(in + i * from)));
#pragma GCC unroll 4
  for (int64_t done = 1; done < side<T>; done *= 2) {
    const auto last = now;
#pragma GCC unroll 8
    for (int64_t i = 0; i < side<T> / 2; ++i) {
      now[2 * i] = hn::InterleaveLower(d, last[i], last[i + side<T> / 2]);
      now[2 * i + 1] = hn::InterleaveUpper(d, last[i], last[i + side<T> / 2]);
    }
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < side<T>; ++i)
    hn::StoreU(hn::BitCast(bytes, now[i]), bytes, reinterpret_cast<uint8_t*>(out + i * to));
}

/// For a source whose rows are neighbours. The last squares overlap those before them.
template <typename T>
HWY_ATTR void transpose_plane(Axis rows, Axis columns, const T* in, T* out) {
  for (int64_t left = 0; left < columns.size; left += band) {
    const int64_t right = std::min(left + band, columns.size);
    for (int64_t next = right; next < std::min(right + band, columns.size); ++next) {
      for (int64_t row = 0; row < rows.size; row += cache_line_bytes / sizeof(T))
        __builtin_prefetch(in + row + next * columns.from);
    }
    for (int64_t top = 0; top < rows.size; top += side<T>) {
      const int64_t row = std::min(top, rows.size - side<T>);
      for (int64_t start = left; start < right; start += side<T>) {
        const int64_t column = std::min(start, columns.size - side<T>);
        transpose_square(in + row + column * columns.from, columns.from,
                         out + row * rows.to + column, rows.to);
      }
    }
  }
}

/// Works in tiles, so that a transposed source is still read a whole cache line at a time.
template <typename T>
void copy_plane(Axis rows, Axis columns, const T* in, T* out) {
  if (columns.from == 1) {
    for (int64_t row = 0; row < rows.size; ++row) {
      std::memcpy(out + row * rows.to, in + row * rows.from, columns.size * sizeof(T));
    }
    return;
  }
  if constexpr (side<T> > 1) {
    if (rows.from == 1 && std::min(rows.size, columns.size) >= side<T>)
      return transpose_plane(rows, columns, in, out);
  }
  const int64_t tile = std::abs(rows.from) < std::abs(columns.from) ? band : columns.size;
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
