#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tensortap {

/// An element type. Trials store these numbers, so new types go at the end.
enum class DType : uint8_t {
  float64,
  float32,
  float16,
  bfloat16,
  float8_e4m3fn,
  float8_e5m2,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
  complex64,
  complex128,
};
inline constexpr int dtype_count = 17;

/// The name that NumPy and PyTorch use.
std::string_view to_string(DType dtype);

/// Bytes in one element.
size_t size_of(DType dtype);

/// True for the real floating-point types.
constexpr bool is_floating(DType dtype) { return dtype <= DType::float8_e5m2; }

/// True for the complex types.
constexpr bool is_complex(DType dtype) {
  return dtype == DType::complex64 || dtype == DType::complex128;
}

}  // namespace tensortap
