#pragma once

#include <limits>
#include <string>

#include <tensortap/record.hpp>

namespace tensortap {

/// A note is worth a look, but may well be intended.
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
  /// The global step up to which it lasted. It explains no error that begins later.
  int64_t last_step = std::numeric_limits<int64_t>::max();
  /// It came from outside the model, as a NaN in a batch does, so no other finding explains it.
  bool from_outside = false;
  /// If healthy runs show it too, why. It is then listed as an Excuse, unless its rule was asked
  /// for by name.
  std::string excuse{};
};

/// Why a rule let one tensor pass although it met the rule's criterion.
struct Excuse {
  std::string tensor;
  /// Where it was first needed.
  Step step;
  std::string reason;
  /// The engine fills this in.
  std::string worker{};
};

}  // namespace tensortap
