// What the bits of each dtype mean, on the CPU and on a GPU.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include <tensortap/dtype.hpp>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define TENSORTAP_ANYWHERE __host__ __device__
#else
#define TENSORTAP_ANYWHERE
#endif

#ifdef __CUDA_ARCH__
#define TENSORTAP_UNROLL _Pragma("unroll")
#else
#define TENSORTAP_UNROLL
#endif

namespace tensortap {

// Sign-and-magnitude formats. Without its sign, a larger number has larger bits, and everything
// from `infinity` up is not finite.

struct Float32 {
  using Bits = uint32_t;
  static constexpr Bits infinity = 0x7f800000;
  TENSORTAP_ANYWHERE static float value(Bits bits) { return std::bit_cast<float>(bits); }
};

struct BFloat16 {
  using Bits = uint16_t;
  static constexpr Bits infinity = 0x7f80;
  TENSORTAP_ANYWHERE static float value(Bits bits) {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
};

struct Float16 {
  using Bits = uint16_t;
  static constexpr Bits infinity = 0x7c00;
  TENSORTAP_ANYWHERE static float value(Bits bits) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t normal = (magnitude << 13) + ((magnitude >= infinity ? 224U : 112U) << 23);
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000U) << 16);
#endif
  }
};

struct Float8E5M2 {
  using Bits = uint8_t;
  TENSORTAP_ANYWHERE static float value(Bits bits) { return Float16::value(bits << 8); }
};

struct Float8E4M3 {
  using Bits = uint8_t;
  TENSORTAP_ANYWHERE static float value(Bits bits) {
    const int nan = (bits & 0x7f) == 0x7f ? Float16::infinity : 0;
    return 256 * Float16::value((bits & 0x80) << 8 | (bits & 0x7f) << 7 | nan);
  }
};

template <typename T>
struct Native {
  using Bits = T;
  TENSORTAP_ANYWHERE static T value(T bits) { return bits; }
};

struct Boolean {
  using Bits = uint8_t;
  /// 0 or 1, in a form that compilers vectorize.
  TENSORTAP_ANYWHERE static uint8_t value(Bits bits) { return (bits + 255) >> 8; }
};

template <typename T>
struct Complex {
  using Bits = std::array<T, 2>;
  TENSORTAP_ANYWHERE static double value(Bits bits) {
    const double real = bits[0];
    const double imaginary = bits[1];
    const double square = real * real + imaginary * imaginary;
    // hypot is slow, so it is kept for squares out of range. It would also hide a NaN.
    return !(square < 0x1p-1000 || square > 0x1p1000) ? std::sqrt(square)
                                                      : std::hypot(real, imaginary);
  }
};

/// Calls `visit` with an object of the dtype's format.
TENSORTAP_ANYWHERE auto visit_format(DType dtype, const auto& visit) {
  switch (dtype) {
    case DType::float32:
      return visit(Float32());
    case DType::float16:
      return visit(Float16());
    case DType::bfloat16:
      return visit(BFloat16());
    case DType::float8_e4m3fn:
      return visit(Float8E4M3());
    case DType::float8_e5m2:
      return visit(Float8E5M2());
    case DType::int8:
      return visit(Native<int8_t>());
    case DType::int16:
      return visit(Native<int16_t>());
    case DType::int32:
      return visit(Native<int32_t>());
    case DType::int64:
      return visit(Native<int64_t>());
    case DType::uint8:
      return visit(Native<uint8_t>());
    case DType::uint16:
      return visit(Native<uint16_t>());
    case DType::uint32:
      return visit(Native<uint32_t>());
    case DType::uint64:
      return visit(Native<uint64_t>());
    case DType::boolean:
      return visit(Boolean());
    case DType::complex64:
      return visit(Complex<float>());
    case DType::complex128:
      return visit(Complex<double>());
    case DType::float64:
      break;
  }
  return visit(Native<double>());
}

}  // namespace tensortap
