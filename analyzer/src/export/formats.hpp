#pragma once

#include <ostream>

#include <tensortap/export.hpp>

#include "scope/scope_reader.hpp"

namespace tensortap {

/// The columns with which every exported table begins.
inline constexpr std::string_view place_columns = "tensor,worker,mode,step,global_step";

/// `text` as a cell that no spreadsheet takes for a formula.
std::string csv_cell(std::string_view text);
/// The cells of `place_columns`.
std::string place_cells(std::string_view tensor, std::string_view worker, const Step& step);

// These return why the export may lack data, or "". They throw Error if there is nothing to write.

/// A row for each worker, step and tensor that has a value. The model has rows of its own.
std::string write_csv(const Trial& trial, std::ostream& out, const ExportOptions& options);
/// Creates `directory`, with a file for each tensor that was saved whole, and index.csv.
std::string write_npy_files(const Trial& trial, const std::filesystem::path& directory,
                            const Scope& scope);

}  // namespace tensortap
