// Vector code, compiled once for each instruction set. Elements wider than four bytes are taken
// a few bytes at a time, a vector's worth of elements after another.

#include "format/byte_planes.hpp"

#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "format/byte_planes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensortap::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint8_t> d;
constexpr size_t lanes = hn::MaxLanes(d);
using Bytes = hn::Vec<decltype(d)>;

HWY_INLINE void split_four(const uint8_t* in, uint8_t* out, size_t count) {
  Bytes b0, b1, b2, b3;  // NOLINT(readability-isolate-declaration)
  hn::LoadInterleaved4(d, in, b0, b1, b2, b3);
  hn::StoreU(b0, d, out);
  hn::StoreU(b1, d, out + count);
  hn::StoreU(b2, d, out + 2 * count);
  hn::StoreU(b3, d, out + 3 * count);
}

HWY_INLINE void join_four(const uint8_t* in, size_t count, uint8_t* out) {
  hn::StoreInterleaved4(hn::LoadU(d, in), hn::LoadU(d, in + count), hn::LoadU(d, in + 2 * count),
                        hn::LoadU(d, in + 3 * count), d, out);
}

/// Joins sixteen planes into as many bytes of a vector's worth of elements.
HWY_INLINE void join_sixteen(const uint8_t* in, size_t count, size_t width, uint8_t* out) {
  constexpr hn::Repartition<uint32_t, decltype(d)> words;
  std::array<uint32_t, 4 * lanes> columns;
  for (size_t k = 0; k < 4; ++k)
    join_four(in + 4 * k * count, count, reinterpret_cast<uint8_t*>(&columns[k * lanes]));
  std::array<uint32_t, 4 * lanes> rows;
  for (size_t j = 0; j < lanes; j += lanes / 4) {
    const uint32_t* column = &columns[j];
    hn::StoreInterleaved4(hn::LoadU(words, column), hn::LoadU(words, column + lanes),
                          hn::LoadU(words, column + 2 * lanes),
                          hn::LoadU(words, column + 3 * lanes), words, &rows[4 * j]);
  }
  for (size_t j = 0; j < lanes; ++j) std::memcpy(out + j * width, &rows[4 * j], 16);
}

void split_here(const uint8_t* in, size_t count, size_t width, uint8_t* out) {
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    if (width == 1) {
      hn::StoreU(hn::LoadU(d, in + i), d, out + i);
    } else if (width == 2) {
      Bytes low, high;  // NOLINT(readability-isolate-declaration)
      hn::LoadInterleaved2(d, in + 2 * i, low, high);
      hn::StoreU(low, d, out + i);
      hn::StoreU(high, d, out + count + i);
    } else if (width == 4) {
      split_four(in + 4 * i, out + i, count);
    } else {
      for (size_t byte = 0; byte < width; byte += 4) {
        std::array<uint8_t, 4 * lanes> column;
        for (size_t j = 0; j < lanes; ++j)
          std::memcpy(&column[4 * j], in + (i + j) * width + byte, 4);
        split_four(column.data(), out + byte * count + i, count);
      }
    }
  }
  for (; i < count; ++i) {
    for (size_t byte = 0; byte < width; ++byte) out[byte * count + i] = in[i * width + byte];
  }
}

void join_here(const uint8_t* in, size_t count, size_t width, uint8_t* out) {
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    if (width == 1) {
      hn::StoreU(hn::LoadU(d, in + i), d, out + i);
    } else if (width == 2) {
      hn::StoreInterleaved2(hn::LoadU(d, in + i), hn::LoadU(d, in + count + i), d, out + 2 * i);
    } else if (width == 4) {
      join_four(in + i, count, out + 4 * i);
    } else {
      size_t byte = 0;
      for (; byte + 16 <= width; byte += 16)
        join_sixteen(in + byte * count + i, count, width, out + i * width + byte);
      for (; byte < width; byte += 4) {
        std::array<uint8_t, 4 * lanes> column;
        join_four(in + byte * count + i, count, column.data());
        for (size_t j = 0; j < lanes; ++j)
          std::memcpy(out + (i + j) * width + byte, &column[4 * j], 4);
      }
    }
  }
  for (; i < count; ++i) {
    for (size_t byte = 0; byte < width; ++byte) out[i * width + byte] = in[byte * count + i];
  }
}

}  // namespace
}  // namespace tensortap::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap {

HWY_EXPORT(split_here);
HWY_EXPORT(join_here);

void split_planes(const std::byte* elements, size_t count, size_t width, std::byte* planes) {
  HWY_DYNAMIC_DISPATCH(split_here)(reinterpret_cast<const uint8_t*>(elements), count, width,
                                   reinterpret_cast<uint8_t*>(planes));
}

void join_planes(const std::byte* planes, size_t count, size_t width, std::byte* elements) {
  HWY_DYNAMIC_DISPATCH(join_here)(reinterpret_cast<const uint8_t*>(planes), count, width,
                                  reinterpret_cast<uint8_t*>(elements));
}

}  // namespace tensortap
#endif
