#pragma once

#include <cstddef>
#include <cstdint>

/// The floor for any statistic: loads every byte with the widest vectors, and does next to nothing.
extern "C" uint64_t plain_read(const void* data, size_t bytes);
