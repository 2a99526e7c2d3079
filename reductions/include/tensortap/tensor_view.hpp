#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <tensortap/dtype.hpp>

namespace tensortap {

/// The most dimensions that a tensor may have, which is HDF5's limit.
inline constexpr size_t max_rank = 32;

using Shape = std::vector<int64_t>;

/// Where a tensor's memory is.
struct Device {
  enum class Type : uint8_t { cpu, cuda };
  Type type = Type::cpu;
  int index = 0;
};

/// A tensor that someone else owns. The data, shape and strides must outlive the view.
struct TensorView {
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::span<const int64_t> shape{};
  /// In elements, of either sign or zero. Empty means row-major without gaps.
  std::span<const int64_t> strides{};
  Device device{};
  /// The device stream that produces the data. Unused on the CPU.
  void* stream = nullptr;

  /// The number of elements.
  int64_t count() const;
  /// Whether the elements lie in row-major order without gaps.
  bool contiguous() const;
  bool on_gpu() const { return device.type == Device::Type::cuda; }
  /// Throws Error unless this is a well-formed tensor.
  void check() const;
};

/// For a tensor in host memory: copies `count` elements, from the `first` in row-major order, to
/// consecutive places at `out`.
void copy_elements(const TensorView& tensor, int64_t first, int64_t count, void* out);

/// Every element as a double, in row-major order. A complex element gives its magnitude.
std::vector<double> to_doubles(const TensorView& tensor);

/// A row-major tensor in host memory that owns its elements.
struct Array {
  DType dtype = DType::float32;
  Shape shape;
  std::vector<std::byte> bytes;

  /// A copy of `tensor`. For one on a GPU, this waits.
  static Array copy_of(const TensorView& tensor);
  /// A copy of a real `tensor` as float32, which is exact for the narrower floats.
  static Array float32_of(const TensorView& tensor);
  /// Valid while this array lives unchanged.
  TensorView view() const { return {bytes.data(), dtype, shape}; }
};

}  // namespace tensortap
