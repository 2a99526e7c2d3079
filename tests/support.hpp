// What the tests of several folders share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

#include <tensortap/error.hpp>
#include <tensortap/tensor_view.hpp>

namespace tensortap {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;

/// Matches a function that throws an E whose message has all of `parts`.
template <typename E = Error, typename... Parts>
auto fails_with(const Parts&... parts) {
  return testing::ThrowsMessage<E>(AllOf(HasSubstr(parts)...));
}

template <typename T>
Array array_of(DType dtype, const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {
      dtype, {static_cast<int64_t>(bytes.size() / size_of(dtype))}, {bytes.begin(), bytes.end()}};
}

inline Array floats(const std::vector<float>& values) { return array_of(DType::float32, values); }

inline Array random_bits(DType dtype, const Shape& shape, std::mt19937_64& random) {
  Array array{dtype, shape, {}};
  array.bytes.resize(array.view().count() * size_of(dtype));
  for (std::byte& byte : array.bytes) byte = static_cast<std::byte>(random());
  return array;
}

/// A fixture with an empty directory of its own. `dir` lies inside it and does not exist yet.
class InTemporaryDirectory : public testing::Test {
 protected:
  ~InTemporaryDirectory() override { std::filesystem::remove_all(root); }

  static std::filesystem::path create() {
    std::string name = std::filesystem::temp_directory_path() / "tensortap-test-XXXXXX";
    return mkdtemp(name.data());
  }

  std::filesystem::path root = create();
  std::filesystem::path dir = root / "runs" / "trial";
};

}  // namespace tensortap
