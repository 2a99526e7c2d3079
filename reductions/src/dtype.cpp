#include <tensortap/dtype.hpp>

#include <array>

namespace tensortap {
namespace {

struct Description {
  std::string_view name;
  size_t size;
};

constexpr std::array<Description, dtype_count> descriptions{{
    {"float64", 8},
    {"float32", 4},
    {"float16", 2},
    {"bfloat16", 2},
    {"float8_e4m3fn", 1},
    {"float8_e5m2", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"bool", 1},
    {"complex64", 8},
    {"complex128", 16},
}};

}  // namespace

std::string_view to_string(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).name; }

size_t size_of(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).size; }

}  // namespace tensortap
