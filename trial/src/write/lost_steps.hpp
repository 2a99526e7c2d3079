#pragma once

#include <optional>

#include <tensortap/record.hpp>

namespace tensortap {

/// Keeps account of failed writes, and of the steps that they cost, until a journal can say so.
class Gaps {
 public:
  /// Notes why what follows is lost. The first call prints a warning.
  void fail(std::string cause);
  /// Runs `write` and returns whether it worked.
  bool attempt(const auto& write) {
    try {
      write();
      return true;
    } catch (const std::exception& error) {
      fail(error.what());
      return false;
    }
  }
  const std::string& first_cause() const { return first_cause_; }

  /// Counts `step` as having lost records, or only elements, to the latest failure.
  void lose_records(const Step& step) { extend(records_, step); }
  void lose_values(const Step& step);
  /// Says that the loss of elements is over.
  void end_loss_of_values() { values_over_ = true; }

  /// The catalog lines that no journal holds yet. A loss of elements may last for the rest of the
  /// run, so until it is over its line is repeated only when it has doubled in length.
  std::string lines() const;
  /// Says that `lines` are in a journal.
  void recorded();

 private:
  void extend(std::optional<Note>& gap, const Step& step) const;
  bool values_due() const;

  std::optional<Note> records_;
  std::optional<Note> values_;
  /// The last step of `values_` that a journal has, or -1.
  int64_t values_recorded_ = -1;
  bool values_over_ = false;
  std::string cause_;
  std::string first_cause_;
};

}  // namespace tensortap
