// Plain, slow definitions that share no code with the library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include <tensortap/tensor_view.hpp>

namespace tensortap::reference {

using Real = long double;

inline Real small_float(unsigned bits, int exponent_bits, int fraction_bits, bool has_infinity) {
  const unsigned fraction = bits & ((1U << fraction_bits) - 1);
  const unsigned top = (1U << exponent_bits) - 1;
  const unsigned exponent = (bits >> fraction_bits) & top;
  const Real sign = (bits >> (exponent_bits + fraction_bits)) != 0 ? -1 : 1;
  if (exponent == top && has_infinity) return fraction == 0 ? sign * INFINITY : NAN;
  if (exponent == top && fraction == (1U << fraction_bits) - 1) return NAN;
  const int power = static_cast<int>(std::max(exponent, 1U) - top / 2) - fraction_bits;
  return sign * std::ldexp(Real(fraction + (exponent > 0 ? 1U << fraction_bits : 0)), power);
}

template <typename T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

template <typename T>
Real magnitude(const std::byte* at) {
  const Real real = read<T>(at);
  const Real imaginary = read<T>(at + sizeof(T));
  // A magnitude is rounded to float64 before any statistic sees it.
  return static_cast<double>(std::sqrt(real * real + imaginary * imaginary));
}

inline Real element(DType dtype, const std::byte* at) {
  switch (dtype) {
    case DType::float64:
      return read<double>(at);
    case DType::float32:
      return read<float>(at);
    case DType::float16:
      return small_float(read<uint16_t>(at), 5, 10, true);
    case DType::bfloat16:
      return small_float(read<uint16_t>(at), 8, 7, true);
    case DType::float8_e4m3fn:
      return small_float(read<uint8_t>(at), 4, 3, false);
    case DType::float8_e5m2:
      return small_float(read<uint8_t>(at), 5, 2, true);
    case DType::int8:
      return read<int8_t>(at);
    case DType::int16:
      return read<int16_t>(at);
    case DType::int32:
      return read<int32_t>(at);
    case DType::int64:
      return read<int64_t>(at);
    case DType::uint8:
      return read<uint8_t>(at);
    case DType::uint16:
      return read<uint16_t>(at);
    case DType::uint32:
      return read<uint32_t>(at);
    case DType::uint64:
      return read<uint64_t>(at);
    case DType::boolean:
      return read<uint8_t>(at) != 0 ? 1 : 0;
    case DType::complex64:
      return magnitude<float>(at);
    case DType::complex128:
      return magnitude<double>(at);
  }
  return NAN;
}

inline std::vector<Real> elements(const Array& array) {
  std::vector<Real> values;
  for (size_t at = 0; at < array.bytes.size(); at += size_of(array.dtype)) {
    values.push_back(element(array.dtype, &array.bytes[at]));
  }
  return values;
}

/// Every statistic but the products, by name.
inline std::map<std::string, Real> statistics(std::vector<Real> values) {
  const auto n = static_cast<Real>(values.size());
  std::map<std::string, Real> result{{"count", n}};
  result["nan_count"] = std::ranges::count_if(values, [](Real x) { return std::isnan(x); });
  result["inf_count"] = std::ranges::count_if(values, [](Real x) { return std::isinf(x); });
  result["zero_fraction"] = std::ranges::count(values, Real{0}) / n;
  for (const std::string prefix : {"", "abs_"}) {
    Real sum = 0;
    Real l1 = 0;
    Real squares = 0;
    Real spread = 0;
    for (const Real x : values) {
      sum += x;
      l1 += std::abs(x);
      squares += x * x;
    }
    for (const Real x : values) spread += (x - sum / n) * (x - sum / n);
    const bool undefined = values.empty() || result["nan_count"] > 0;
    result[prefix + "min"] = undefined ? NAN : std::ranges::min(values);
    result[prefix + "max"] = undefined ? NAN : std::ranges::max(values);
    result[prefix + "sum"] = sum;
    result[prefix + "mean"] = sum / n;
    result[prefix + "variance"] = undefined ? NAN : spread / std::max<Real>(n - 1, 1);
    result[prefix + "std"] = std::sqrt(result[prefix + "variance"]);
    result[prefix + "l1"] = l1;
    result[prefix + "l2"] = std::sqrt(squares);
    for (Real& x : values) x = std::abs(x);
  }
  return result;
}

/// The checksum as docs/format.md words it.
inline uint64_t checksum(std::vector<std::byte> bytes) {
  const auto mix = [](uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  };
  uint64_t result = bytes.size();
  bytes.resize((bytes.size() + 7) / 8 * 8);
  for (size_t page = 0; page * 4096 < bytes.size(); ++page) {
    uint64_t sum = 0;
    for (size_t word = 0; word < 512 && page * 4096 + word * 8 < bytes.size(); ++word) {
      const std::byte* at = &bytes[page * 4096 + word * 8];
      const uint32_t low = read<uint32_t>(at) + static_cast<uint32_t>(mix(word));
      const uint32_t high = read<uint32_t>(at + 4) + static_cast<uint32_t>(mix(word) >> 32);
      sum += uint64_t{low} * high;
    }
    result += mix(sum + mix(page));
  }
  return result;
}

}  // namespace tensortap::reference
