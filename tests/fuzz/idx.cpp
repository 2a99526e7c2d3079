#include <algorithm>

#include "digits.hpp"
#include "fuzz.hpp"

/// The input is the size of a file of labels in one byte, that file, and a file of images.
void fuzz(std::string_view input) {
  if (input.empty()) return;
  const std::string_view labels = input.substr(1, static_cast<uint8_t>(input[0]));
  for (const std::string set : {"train", "t10k"}) {
    scratch_file(set + "-labels-idx1-ubyte", labels);
    scratch_file(set + "-images-idx3-ubyte", input.substr(1 + labels.size()));
  }
  try {
    const Digits digits = load_idx(scratch()).train;
    require(digits.pixels.size() == digits.labels.size() * image_side * image_side);
    require(std::ranges::max(digits.labels) < digit_classes);
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()).starts_with("cannot use " + scratch().string()));
  }
}
