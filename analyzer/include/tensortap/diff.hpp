#pragma once

#include <tensortap/analysis.hpp>
#include <tensortap/scope.hpp>

namespace tensortap {

/// An element `a` of the first trial agrees with `b` if |a - b| <= atol + rtol * |b|.
struct Tolerance {
  double rtol = 0;
  double atol = 0;

  /// Unset if neither is given. Throws ConfigError for a negative number or a NaN.
  static std::optional<Tolerance> of(std::optional<double> rtol, std::optional<double> atol);
};

struct DiffOptions {
  /// If unset, tensors must have the same bits.
  std::optional<Tolerance> tolerance{};
  /// Pass over the workers, steps and tensors that only one trial has.
  bool common = false;
  Scope scope{};
};

/// What shows a difference.
enum class Basis : uint8_t { checksum, elements, statistics, shape, dtype, missing };

/// The enumerator's own name.
std::string_view to_string(Basis basis);

struct Difference : Finding {
  Basis basis;
};

/// How far apart two runs are at one step.
struct Growth {
  Step step{};
  size_t compared = 0;
  size_t differing = 0;
  /// The tensor that differs most, and its difference over its largest magnitude.
  std::string tensor{};
  double relative = 0;
};

/// How two trials differ.
struct Diff {
  /// Each tensor's first difference, by step and then by order of execution. What only one trial
  /// has comes after those.
  std::vector<Difference> differences{};
  /// At the first difference, then 1, 2, 4, 8, ... steps later and at the end, in its mode and on
  /// its worker.
  std::vector<Growth> growth{};
  /// How many pairs of tensors were compared, by what decided.
  std::map<Basis, size_t> compared{};
  /// How many more pairs were left out, because their statistics were withheld.
  size_t withheld = 0;
  /// Why the trials cannot be called the same whatever their values are, or "".
  std::string obstacle{};

  /// `passed` if they are the same.
  RuleStatus status() const;
};

/// Compares workers of the same name at steps of the same mode and number. Shards are merged
/// first, unless the scope names a worker. Throws DamagedTrial.
Diff diff(const Trial& first, const Trial& second, const DiffOptions& options = {});

}  // namespace tensortap
