// HDF5's own checksums do not cover every byte of a file. HDF5 ignores bytes after the end of its
// data, so a checksum of the whole file is appended there.
#pragma once

#include "store/file.hpp"

namespace tensortap {

void append_file_checksum(const File& file);

/// Throws Error unless the file ends in the checksum of the rest.
void check_file_checksum(const std::filesystem::path& path);

}  // namespace tensortap
