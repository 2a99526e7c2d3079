#pragma once

#include <limits>
#include <string>

#include <tensortap/record.hpp>

namespace tensortap {

/// A note is something that healthy runs show too.
enum class Severity : uint8_t { note, warning, error };

/// The enumerator's own name.
std::string_view to_string(Severity severity);

/// Something that went wrong. A rule gives the first four fields, and the engine fills in the rest.
struct Finding {
  /// Empty if it is about no one tensor.
  std::string tensor;
  /// Where it began.
  Step step;
  uint32_t order;
  std::string message;

  std::string rule{};
  /// A rule may set one below its own.
  Severity severity = Severity::error;
  std::string worker{};
  /// The rule's general advice, unless it gives better.
  std::string advice{};
  /// It follows from the nearest finding before it that is no consequence.
  bool consequence = false;
  /// Further steps may take it back, so it is not reported while the run goes on.
  bool provisional = false;
  /// It explains nothing that begins after this global step.
  int64_t last_step = std::numeric_limits<int64_t>::max();
};

}  // namespace tensortap
