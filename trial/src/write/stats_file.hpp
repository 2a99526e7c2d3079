#pragma once

#include <filesystem>

#include "format/tables.hpp"

namespace tensortap {

/// Writes `tables` as a stats file, with each tensor's records together, and returns its size.
size_t write_stats_file(const Tables& tables, const std::filesystem::path& path);

}  // namespace tensortap
