// HDF5 leaves bytes in a file that no checksum of its own covers, and ignores any after its end.
// So a checksum of the whole file follows there.
#pragma once

#include "store/file.hpp"

namespace tensortap {

void append_file_checksum(const File& file);

/// Throws Error unless the file ends in the checksum of the rest.
void check_file_checksum(const std::filesystem::path& path);

}  // namespace tensortap
