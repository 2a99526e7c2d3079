#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensortap::cli {

/// One rule or assertion, as a CI server shows it.
struct TestCase {
  enum class Result : uint8_t { passed, failed, skipped, error };
  std::string name;
  Result result;
  std::string message{};
};

/// Prints one suite as JUnit XML.
void print_junit(std::string_view suite, const std::vector<TestCase>& cases);

}  // namespace tensortap::cli
