#include <functional>
#include <numeric>

#include <tensortap/codec.hpp>
#include <tensortap/error.hpp>

namespace tensortap {
namespace {

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

}  // namespace

ChunkGrid::ChunkGrid(std::span<const int64_t> shape, size_t width, size_t target_bytes)
    : shape_(shape.begin(), shape.end()) {
  if (shape_.empty()) shape_ = {1};
  chunk_shape_.assign(shape_.size(), 1);
  if (product(shape_) == 0) return;
  const auto room = static_cast<int64_t>(target_bytes / width);
  for (axis_ = shape_.size() - 1; axis_ > 0 && slice_ * shape_[axis_] <= room; --axis_) {
    slice_ *= chunk_shape_[axis_] = shape_[axis_];
  }
  // Chunks of even size waste the least on padding.
  chunk_shape_[axis_] = divide_up(shape_[axis_], divide_up(shape_[axis_], room / slice_));
}

ChunkGrid::ChunkGrid(Shape shape, Shape chunk_shape)
    : shape_(std::move(shape)), chunk_shape_(std::move(chunk_shape)), axis_(shape_.size() - 1) {
  for (; axis_ > 0 && chunk_shape_[axis_] == shape_[axis_]; --axis_) slice_ *= shape_[axis_];
  const auto before = std::span(chunk_shape_).first(axis_);
  if (chunk_shape_[axis_] < 1 || chunk_shape_[axis_] > shape_[axis_] ||
      !std::ranges::all_of(before, [](int64_t size) { return size == 1; })) {
    throw Error("its chunks are not row-major runs");
  }
}

int64_t ChunkGrid::chunks_along_axis() const {
  return divide_up(shape_[axis_], chunk_shape_[axis_]);
}

int64_t ChunkGrid::elements() const { return product(shape_); }

int64_t ChunkGrid::chunks() const {
  if (elements() == 0) return 0;
  return product(std::span(shape_).first(axis_)) * chunks_along_axis();
}

int64_t ChunkGrid::chunk_elements() const { return chunk_shape_[axis_] * slice_; }

int64_t ChunkGrid::first(int64_t chunk) const {
  const int64_t along = chunks_along_axis();
  return (chunk / along * shape_[axis_] + chunk % along * chunk_shape_[axis_]) * slice_;
}

int64_t ChunkGrid::count(int64_t chunk) const { return first(chunk + 1) - first(chunk); }

Shape ChunkGrid::origin(int64_t chunk) const {
  Shape coordinates(shape_.size());
  int64_t rest = first(chunk);
  for (size_t dim = shape_.size(); dim-- > 0; rest /= shape_[dim]) {
    coordinates[dim] = rest % shape_[dim];
  }
  return coordinates;
}

}  // namespace tensortap
