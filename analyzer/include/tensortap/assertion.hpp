// Claims about a trial, for CI. docs/assertions.md describes the language.
#pragma once

#include <tensortap/analysis.hpp>
#include <tensortap/scope.hpp>

namespace tensortap {

/// `SUBJECT OP NUMBER` or `AGGREGATE(SUBJECT) OP NUMBER`, where the subject is `SELECTOR:STAT`,
/// `gradient_norm` or `weight_norm`.
struct Assertion {
  enum class Aggregate : uint8_t { first, last, min, max, mean };
  enum class Comparison : uint8_t { less, less_equal, greater, greater_equal, equal, not_equal };

  /// As it was written.
  std::string text;
  /// Unset if it must hold at every step.
  std::optional<Aggregate> aggregate{};
  /// A collection, a tensor's name or a `/pattern/`. It is empty for a quantity of the whole model.
  std::string selector{};
  /// Set if the selector is a `/pattern/`.
  std::optional<Pattern> pattern{};
  Quantity statistic = Statistic::mean;
  Comparison comparison = Comparison::less;
  double bound = 0;

  /// Throws ConfigError, which quotes `text` and says what is wrong with it.
  static Assertion parse(std::string_view text);

  bool selects(const TensorInfo& tensor) const;
  /// A NaN fails every comparison.
  bool allows(double value) const;
};

/// Reads a UTF-8 file of one assertion a line, where `#` begins a comment. Throws ConfigError,
/// naming the line, and also if there is no assertion.
std::vector<Assertion> read_assertions(const std::filesystem::path& file);

/// Where a tensor first broke an assertion, which `rule` quotes.
struct Violation : Finding {
  double value;

  /// Sorts by step, and then by order of execution.
  std::pair<int64_t, uint32_t> place() const { return {step.global_step(), order}; }
};

/// What became of one assertion.
struct AssertionResult {
  /// The assertion's text.
  std::string name;
  /// One for each tensor that broke it, by step and then by order of execution.
  std::vector<Violation> violations{};
  /// How many values were compared, and how many of them failed.
  size_t checked = 0;
  size_t failed = 0;
  /// How many gradients were left out because the loss scaler skipped their step.
  size_t skipped = 0;
  /// Why it cannot pass whatever its values are, or "".
  std::string obstacle{};
  /// How many values were left out because the hook withheld the statistics.
  size_t withheld = 0;

  RuleStatus status() const;
  /// The counts, the first few violations and the obstacle, as lines of text.
  std::vector<std::string> details() const;
  /// The name and the details in one text that is safe to print.
  std::string explanation() const;
};

/// Checks all of `assertions` in one pass. Throws DamagedTrial or InvalidWorker.
std::vector<AssertionResult> check(const Trial& trial, std::span<const Assertion> assertions,
                                   const Scope& scope = {});
/// Checks one. Throws ConfigError too, if it cannot be parsed.
AssertionResult check(const Trial& trial, std::string_view assertion, const Scope& scope = {});

}  // namespace tensortap
