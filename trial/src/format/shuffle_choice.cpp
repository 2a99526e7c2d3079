#include "format/shuffle_choice.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace tensortap {
namespace {

/// A prime, so that evenly spaced samples seldom fall in step with a tensor's rows.
constexpr size_t most_samples = 251;

/// With either sign.
bool is_zero(std::span<const std::byte> element) {
  return (element.back() << 1) == std::byte{0} &&
         std::all_of(element.begin(), element.end() - 1,
                     [](std::byte b) { return b == std::byte{0}; });
}

bool has_zero(std::span<const std::byte> elements, size_t width) {
  for (size_t at = 0; at < elements.size(); at += width) {
    if (is_zero(elements.subspan(at, width))) return true;
  }
  return false;
}

bool mostly_zero(std::span<const std::byte> elements, size_t width) {
  const size_t count = elements.size() / width;
  const size_t samples = std::min(most_samples, count);
  size_t zeros = 0;
  for (size_t sample = 0; sample < samples; ++sample)
    zeros += is_zero(elements.subspan(sample * count / samples * width, width)) ? 1 : 0;
  return zeros * 5 > samples * 3;
}

/// Takes a sample of the 8-byte words with no zero in them, and looks for those in all the rest.
bool words_come_again(std::span<const std::byte> elements, size_t width) {
  using Word = uint64_t;
  const auto word = [&](size_t index) {
    Word bits = 0;
    std::memcpy(&bits, &elements[index * sizeof(Word)], sizeof(Word));
    return bits;
  };
  constexpr int slot_bits = 10;
  const auto slot = [](Word bits) { return bits * 0x9e3779b97f4a7c15 >> (64 - slot_bits); };
  const size_t count = elements.size() / sizeof(Word);
  const size_t samples = std::min(most_samples, count);

  std::array<Word, size_t{1} << slot_bits> table{};
  table[slot(0)] = 1;  // So that a zero word is not found in an empty slot.
  size_t kept = 0;
  for (size_t sample = 0; sample < samples; ++sample) {
    const size_t index = sample * count / samples;
    const auto bytes = elements.subspan(index * sizeof(Word), sizeof(Word));
    Word& entry = table[slot(word(index))];
    if (entry != 0 || has_zero(bytes, std::min(width, sizeof(Word)))) continue;
    entry = word(index);
    ++kept;
  }
  size_t found = 0;
  for (size_t index = 0; index < count; ++index)
    found += table[slot(word(index))] == word(index) ? 1 : 0;
  return found > kept + kept / 16;
}

}  // namespace

bool is_dense(std::span<const std::byte> elements, size_t width) {
  const size_t stride = elements.size() / width / most_samples * width;
  if (width > sizeof(float) || stride < 2 * width) return false;
  size_t repeats = 0;
  for (size_t at = 0; at < most_samples * stride; at += stride)
    repeats += std::memcmp(&elements[at], &elements[at + width], width) == 0 ? 1 : 0;
  return repeats < 4;
}

bool may_be_smaller_unshuffled(std::span<const std::byte> elements, size_t width) {
  return mostly_zero(elements, width) || words_come_again(elements, width);
}

}  // namespace tensortap
