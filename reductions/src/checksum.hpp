// The definition of Stats::checksum. Trials store it, so it must not change; docs/format.md
// spells it out. It is the NH hash of each page, and pages add up in any order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tensortap {

inline constexpr size_t checksum_page_bytes = 4096;

/// One step of SplitMix64: a bijection in which every input bit reaches every output bit.
constexpr uint64_t scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// One key for each 8-byte word of a page.
alignas(64) inline constexpr auto checksum_keys = [] {
  std::array<uint64_t, checksum_page_bytes / 8> keys{};
  for (size_t word = 0; word < keys.size(); ++word) keys[word] = scramble(word);
  return keys;
}();

/// What page number `page` adds to the checksum, given the sum of its words' products.
constexpr uint64_t page_term(uint64_t products, uint64_t page) {
  return scramble(products + scramble(page));
}

}  // namespace tensortap
