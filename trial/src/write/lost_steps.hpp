#pragma once

#include <optional>

#include <tensortap/record.hpp>

namespace tensortap {

/// Keeps account of what could not be saved, and of the steps that it cost, until a journal can
/// record that as gaps.
class LostSteps {
 public:
  /// The losses that may go on for the rest of the run.
  enum class Lasting : uint8_t { elements, statistics, losses };

  /// Notes why what follows is lost. The first failure prints a warning.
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
  void lose_records(const Step& step);
  void lose_values(const Step& step) { lose(Lasting::elements, step, cause_); }
  void lose(Lasting what, const Step& step, const std::string& cause);
  /// Says that such a loss is over.
  void end(Lasting what) { lasting_.at(static_cast<size_t>(what)).over = true; }

  /// The catalog lines that no journal holds yet. Until a lasting loss is over, its line is
  /// repeated only when it has doubled in length.
  std::string lines() const;
  /// Says that `lines` are in a journal.
  void recorded();

 private:
  struct LastingGap {
    std::optional<Note> note;
    /// The last step that a journal's copy of `note` has, or -1.
    int64_t recorded = -1;
    bool over = false;

    /// The note, if a journal should get it now.
    const Note* due() const;
  };
  void warn_once(const std::string& cause);

  std::optional<Note> records_;
  std::array<LastingGap, 3> lasting_;
  std::string cause_;
  std::string first_cause_;
};

}  // namespace tensortap
