// The GPU kernel's arithmetic and its division of work. It is written once and compiled for both
// device and host, so that the tests can run it without a GPU.
//
// A tensor is cut into tiles of whole checksum pages, and each block of threads takes one tile.
// A warp takes a page at a time, and each of its lanes eight 16-byte vectors of that page.
#pragma once

#include <algorithm>
#include <cstring>

#include "../checksum.hpp"
#include "../elements.hpp"

namespace tensortap::gpu {

inline constexpr int warp_lanes = 32;
inline constexpr int block_warps = 8;
inline constexpr int lane_vectors = 8;
inline constexpr int64_t page_bytes = checksum_page_bytes;
/// After merging the dimensions that are contiguous with each other.
inline constexpr int most_dimensions = 8;
inline constexpr double infinity = std::numeric_limits<double>::infinity();

struct alignas(16) Vector {
  std::array<uint32_t, 4> words;
};
static_assert(warp_lanes * lane_vectors * sizeof(Vector) == page_bytes);

/// One tensor of a launch.
struct Job {
  const std::byte* data;
  int64_t count;
  std::array<int64_t, most_dimensions> shape;
  std::array<int64_t, most_dimensions> strides;
  int64_t tile_pages;
  /// Its tiles, in the numbering of the whole launch.
  uint32_t first_tile;
  uint32_t tiles;
  uint8_t rank;
  uint8_t width;
  DType dtype;
  bool product;

  TENSORTAP_ANYWHERE int64_t pages() const { return (count * width + page_bytes - 1) / page_bytes; }

  /// The element at this row-major place. 32-bit division is several times as fast on a GPU.
  TENSORTAP_ANYWHERE const std::byte* address(int64_t index) const {
    int64_t offset = 0;
    for (int dim = rank - 1; dim > 0; --dim) {
      const int64_t outer = count >> 32 == 0
                                ? static_cast<uint32_t>(index) / static_cast<uint32_t>(shape[dim])
                                : index / shape[dim];
      offset += (index - outer * shape[dim]) * strides[dim];
      index = outer;
    }
    return data + (offset + index * strides[0]) * width;
  }

  /// An element's bits, padded with zeros.
  TENSORTAP_ANYWHERE Vector bits(int64_t index) const {
    const std::byte* at = address(index);
    Vector element{};
    if (width == 1) element.words[0] = *reinterpret_cast<const uint8_t*>(at);
    if (width == 2) element.words[0] = *reinterpret_cast<const uint16_t*>(at);
    TENSORTAP_UNROLL
    for (int word = 0; word < 4; ++word) {
      if (4 * word + 4 <= width) element.words[word] = reinterpret_cast<const uint32_t*>(at)[word];
    }
    return element;
  }

  TENSORTAP_ANYWHERE double value(const Vector& element) const {
    return visit_format(dtype, [&]<typename Format>(Format) {
      typename Format::Bits raw;
      memcpy(&raw, &element, sizeof(raw));
      return static_cast<double>(Format::value(raw));
    });
  }

  /// Magnitudes are summed as distances from this one, so that little cancels in the variance.
  TENSORTAP_ANYWHERE double origin() const {
    const double first = std::fabs(value(bits(0)));
    return first < infinity ? first : 0;
  }
};

/// The job that has this tile.
TENSORTAP_ANYWHERE inline uint32_t find_job(const Job* jobs, uint32_t count, uint32_t tile) {
  uint32_t low = 0;
  for (uint32_t high = count; high - low > 1;) {
    const uint32_t middle = (low + high) / 2;
    (jobs[middle].first_tile <= tile ? low : high) = middle;
  }
  return low;
}

/// Sums over some elements. Merging them takes no division, so it is cheap across threads.
struct Partial {
  /// Squares of distances beyond these bounds are summed apart, scaled by `rescale`.
  static constexpr double tiny = 0x1p-450;
  static constexpr double huge = 0x1p450;
  static constexpr double rescale = 0x1p600;

  double positives, negatives, distances, squares, tiny_squares, huge_squares;
  double min, max, abs_min, prod;
  int64_t nans, positive_infinities, negative_infinities, zeros;
  uint64_t checksum;

  TENSORTAP_ANYWHERE static Partial empty() {
    return {0, 0, 0, 0, 0, 0, infinity, -infinity, infinity, 1, 0, 0, 0, 0, 0};
  }

  TENSORTAP_ANYWHERE void add(double x, double origin) {
    prod *= x;
    if (!(std::fabs(x) < infinity)) {
      nans += std::isnan(x) ? 1 : 0;
      positive_infinities += x > 0 ? 1 : 0;
      negative_infinities += x < 0 ? 1 : 0;
      return;
    }
    min = std::fmin(min, x);
    max = std::fmax(max, x);
    abs_min = std::fmin(abs_min, std::fabs(x));
    zeros += x == 0 ? 1 : 0;
    positives += std::fmax(x, 0.0);
    negatives -= std::fmin(x, 0.0);
    const double distance = std::fabs(x) - origin;
    distances += distance;
    if (std::fabs(distance) > huge) {
      huge_squares += (distance / rescale) * (distance / rescale);
    } else if (std::fabs(distance) < tiny) {
      tiny_squares += (distance * rescale) * (distance * rescale);
    } else {
      squares += distance * distance;
    }
  }

  TENSORTAP_ANYWHERE friend Partial operator+(const Partial& a, const Partial& b) {
    return {a.positives + b.positives,
            a.negatives + b.negatives,
            a.distances + b.distances,
            a.squares + b.squares,
            a.tiny_squares + b.tiny_squares,
            a.huge_squares + b.huge_squares,
            std::fmin(a.min, b.min),
            std::fmax(a.max, b.max),
            std::fmin(a.abs_min, b.abs_min),
            a.prod * b.prod,
            a.nans + b.nans,
            a.positive_infinities + b.positive_infinities,
            a.negative_infinities + b.negative_infinities,
            a.zeros + b.zeros,
            a.checksum + b.checksum};
  }
};

/// What the kernel leaves in pinned memory for each job.
struct Result {
  Partial total;
  double origin;
  uint64_t first_element;
};

TENSORTAP_ANYWHERE inline Result result_of(const Job& job, const Partial& total) {
  const Vector first = job.bits(0);
  return {total, job.origin(), first.words[0] | uint64_t{first.words[1]} << 32};
}

/// The checksum's product for one 8-byte word.
TENSORTAP_ANYWHERE inline uint64_t word_product(uint32_t low, uint32_t high, uint64_t key) {
  return uint64_t{low + static_cast<uint32_t>(key)} * (high + static_cast<uint32_t>(key >> 32));
}

/// A lane's share of any page, element by element in float64. Returns its checksum products.
TENSORTAP_ANYWHERE inline uint64_t add_lane_with_care(const Job& job, int64_t page, int lane,
                                                      const uint64_t* keys, double origin,
                                                      Partial& partial) {
  const int per_word = job.width < 8 ? 8 / job.width : 1;
  const int words_at_once = job.width == 16 ? 2 : 1;
  uint64_t products = 0;
  for (int step = 0; step < 2 * lane_vectors; step += words_at_once) {
    const int word = (step / 2 * warp_lanes + lane) * 2 + step % 2;
    const int64_t first = page * (page_bytes / job.width) + word * 8 / job.width;
    if (first >= job.count) break;
    uint64_t packed = 0;
    for (int i = 0; i < per_word && first + i < job.count; ++i) {
      const Vector element = job.bits(first + i);
      partial.add(job.value(element), origin);
      packed |= (element.words[0] | uint64_t{element.words[1]} << 32) << (8 * job.width * i);
      if (job.width == 16)
        products += word_product(element.words[2], element.words[3], keys[word + 1]);
    }
    products += word_product(static_cast<uint32_t>(packed), static_cast<uint32_t>(packed >> 32),
                             keys[word]);
  }
  return products;
}

template <typename Format>
TENSORTAP_ANYWHERE void for_each_float(const std::array<Vector, lane_vectors>& vectors,
                                       const auto& visit) {
  TENSORTAP_UNROLL
  for (int i = 0; i < 4 * lane_vectors; ++i) {
    const uint32_t word = vectors[i / 4].words[i % 4];
    visit(Format::value(static_cast<Format::Bits>(word)));
    if constexpr (sizeof(typename Format::Bits) == 2) visit(Format::value(word >> 16));
  }
}

/// A lane's share of a whole, aligned page of float32, bfloat16 or float16: two float32 passes over
/// registers. Returns false, having changed nothing, if float32 is not enough.
template <typename Format>
TENSORTAP_ANYWHERE bool add_lane_quickly(const Job& job, int64_t page, int lane,
                                         const uint64_t* keys, double origin, Partial& partial,
                                         uint64_t& products) {
  constexpr int n = lane_vectors * sizeof(Vector) / sizeof(typename Format::Bits);
  const auto* source = reinterpret_cast<const Vector*>(job.data + page * page_bytes);
  std::array<Vector, lane_vectors> vectors;
  TENSORTAP_UNROLL
  for (int i = 0; i < lane_vectors; ++i) vectors[i] = source[i * warp_lanes + lane];

  float min = std::numeric_limits<float>::infinity();
  float max = -min;
  float abs_min = min;
  float positives = 0;
  float negatives = 0;
  int zeros = 0;
  for_each_float<Format>(vectors, [&](float x) {
    min = fminf(min, x);
    max = fmaxf(max, x);
    abs_min = fminf(abs_min, fabsf(x));
    zeros += x == 0 ? 1 : 0;
    if (x < 0)
      negatives -= x;
    else
      positives += x;
  });
  const float l1 = positives + negatives;  // A NaN anywhere has made it a NaN.
  if (!(l1 < 0x1p50F) || (l1 < 0x1p-35F && l1 > 0)) return false;

  const float centre = min == max ? abs_min : l1 / n;
  float distances = 0;
  float squares = 0;
  for_each_float<Format>(vectors, [&](float x) {
    const float distance = fabsf(x) - centre;
    distances += distance;
    squares += distance * distance;
  });
  const double gap = centre - origin;
  partial.distances += distances + n * gap;
  partial.squares += squares + gap * (2.0 * distances + n * gap);
  partial.positives += positives;
  partial.negatives += negatives;
  partial.min = std::fmin(partial.min, double{min});
  partial.max = std::fmax(partial.max, double{max});
  partial.abs_min = std::fmin(partial.abs_min, double{abs_min});
  partial.zeros += zeros;
  TENSORTAP_UNROLL
  for (int i = 0; i < lane_vectors; ++i) {
    const uint64_t* key = keys + (i * warp_lanes + lane) * 2;
    products += word_product(vectors[i].words[0], vectors[i].words[1], key[0]) +
                word_product(vectors[i].words[2], vectors[i].words[3], key[1]);
  }
  return true;
}

/// Adds a lane's share of a page to `partial`, and returns its checksum products.
TENSORTAP_ANYWHERE inline uint64_t add_lane(const Job& job, int64_t page, int lane,
                                            const uint64_t* keys, double origin, Partial& partial) {
  uint64_t products = 0;
  if (job.rank == 1 && job.strides[0] == 1 && !job.product &&
      (page + 1) * page_bytes <= job.count * job.width &&
      reinterpret_cast<uintptr_t>(job.data) % sizeof(Vector) == 0) {
    if ((job.dtype == DType::float32 &&
         add_lane_quickly<Float32>(job, page, lane, keys, origin, partial, products)) ||
        (job.dtype == DType::bfloat16 &&
         add_lane_quickly<BFloat16>(job, page, lane, keys, origin, partial, products)) ||
        (job.dtype == DType::float16 &&
         add_lane_quickly<Float16>(job, page, lane, keys, origin, partial, products))) {
      return products;
    }
  }
  return add_lane_with_care(job, page, lane, keys, origin, partial);
}

/// Calls `visit` with each page that one warp takes of one of the job's tiles.
TENSORTAP_ANYWHERE void for_each_page(const Job& job, uint32_t tile, int warp, const auto& visit) {
  const int64_t first = (tile - job.first_tile) * job.tile_pages;
  const int64_t end = first + job.tile_pages < job.pages() ? first + job.tile_pages : job.pages();
  for (int64_t page = first + warp; page < end; page += block_warps) visit(page);
}

/// Copies the element that is `index` places after the `first` to its place in `out`.
TENSORTAP_ANYWHERE inline void gather(const Job& job, int64_t first, int64_t index,
                                      std::byte* out) {
  const Vector element = job.bits(first + index);
  std::byte* at = out + index * job.width;
  if (job.width == 1) *reinterpret_cast<uint8_t*>(at) = element.words[0];
  if (job.width == 2) *reinterpret_cast<uint16_t*>(at) = element.words[0];
  TENSORTAP_UNROLL
  for (int word = 0; word < 4; ++word) {
    if (4 * word + 4 <= job.width) reinterpret_cast<uint32_t*>(at)[word] = element.words[word];
  }
}

}  // namespace tensortap::gpu
