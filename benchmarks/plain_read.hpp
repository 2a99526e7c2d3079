#pragma once

#include <cstddef>
#include <cstdint>

/// The floor for any statistic: loads every byte with the widest vectors, and does next to nothing.
extern "C" uint64_t plain_read(const void* data, size_t bytes);

/// The seconds that `plain_read` takes, for a caller whose own calls are slow.
extern "C" double timed_plain_read(const void* data, size_t bytes);
