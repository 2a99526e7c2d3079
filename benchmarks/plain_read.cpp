#include "plain_read.hpp"

#include <chrono>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plain_read.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

uint64_t read_here(const uint64_t* words, size_t count) {
  const hn::ScalableTag<uint64_t> d;
  const size_t lanes = hn::Lanes(d);
  auto a = hn::Zero(d);
  auto b = a;
  for (size_t i = 0; i + 4 * lanes <= count; i += 4 * lanes) {
    a = hn::Xor(a, hn::Xor(hn::LoadU(d, words + i), hn::LoadU(d, words + i + lanes)));
    b = hn::Xor(b,
                hn::Xor(hn::LoadU(d, words + i + 2 * lanes), hn::LoadU(d, words + i + 3 * lanes)));
  }
  return hn::GetLane(hn::SumOfLanes(d, hn::Xor(a, b)));
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {
HWY_EXPORT(read_here);

extern "C" uint64_t plain_read(const void* data, size_t bytes) {
  return HWY_DYNAMIC_DISPATCH(read_here)(static_cast<const uint64_t*>(data), bytes / 8);
}

extern "C" double timed_plain_read(const void* data, size_t bytes) {
  const auto start = std::chrono::steady_clock::now();
  plain_read(data, bytes);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}
}  // namespace bench
#endif
