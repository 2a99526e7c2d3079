// Copies a trial's data into files that other tools read. docs/cli.md describes them.
#pragma once

#include <iosfwd>

#include <tensortap/scope.hpp>

namespace tensortap {

struct ExportOptions {
  enum class Format : uint8_t { csv, npy };

  Format format = Format::csv;
  /// The columns of CSV. Empty means the usual ones.
  std::vector<Quantity> statistics{};
  Scope scope{};
  /// Spell out the control characters in names, as a terminal needs.
  bool for_terminal = false;

  /// From the names of a format and of statistics. Throws ConfigError.
  static ExportOptions of(std::string_view format, const std::vector<std::string>& statistics,
                          Scope scope);
};

/// Writes CSV into a new file, or .npy files into a new or empty directory. Throws Error, and
/// leaves no file, if there is nothing to write or the destination is taken. Warns if the scope
/// lacks data, as when the trial has a gap there or is unfinished.
void export_data(const Trial& trial, const std::filesystem::path& destination,
                 const ExportOptions& options = {});
/// The same for CSV into a stream.
void export_data(const Trial& trial, std::ostream& out, const ExportOptions& options = {});

}  // namespace tensortap
