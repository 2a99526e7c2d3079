// What the bits of each dtype mean.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace tensortap {

// Sign-and-magnitude formats. Without its sign, a larger number has larger bits, and everything
// from `infinity` up is not finite.

struct Float32 {
  using Bits = uint32_t;
  static constexpr Bits infinity = 0x7f800000;
  static constexpr float value(Bits bits) { return std::bit_cast<float>(bits); }
};

struct BFloat16 {
  using Bits = uint16_t;
  static constexpr Bits infinity = 0x7f80;
  static constexpr float value(Bits bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  using Bits = uint16_t;
  static constexpr Bits infinity = 0x7c00;
  static constexpr float value(Bits bits) {
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t normal = (magnitude << 13) + ((magnitude >= infinity ? 224U : 112U) << 23);
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000U) << 16);
  }
};

struct Float8E5M2 {
  using Bits = uint8_t;
  static constexpr float value(Bits bits) { return Float16::value(bits << 8); }
};

struct Float8E4M3 {
  using Bits = uint8_t;
  static constexpr float value(Bits bits) {
    const int nan = (bits & 0x7f) == 0x7f ? Float16::infinity : 0;
    return 256 * Float16::value((bits & 0x80) << 8 | (bits & 0x7f) << 7 | nan);
  }
};

template <typename T>
struct Native {
  using Bits = T;
  static constexpr T value(T bits) { return bits; }
};

struct Boolean {
  using Bits = uint8_t;
  static constexpr uint8_t value(Bits bits) { return bits != 0 ? 1 : 0; }
};

template <typename T>
struct Complex {
  using Bits = std::array<T, 2>;
  static double value(Bits bits) {
    const double real = bits[0];
    const double imaginary = bits[1];
    const double square = real * real + imaginary * imaginary;
    // hypot is slow, so it is kept for squares out of range. It would also hide a NaN.
    return std::isnormal(square) || std::isnan(square) ? std::sqrt(square)
                                                       : std::hypot(real, imaginary);
  }
};

}  // namespace tensortap
