// The names of a trial's files, folders and datasets.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tensortap::file_names {

using Path = std::filesystem::path;

/// A family of numbered names, such as attempt_000000, attempt_000001, ...
struct Numbered {
  std::string_view prefix;
  std::string_view suffix;

  Path at(const Path& folder, size_t number) const;
  /// The numbers in `folder`, in order; none if it is no folder.
  std::vector<size_t> list(const Path& folder) const;
};

inline constexpr Numbered attempt{"attempt_", ""};
inline constexpr Numbered journal{"journal_", ".log"};
inline constexpr Numbered stats{"stats_", ".h5"};
inline constexpr Numbered values{"values_", ".h5"};

/// The name of a rank's folder, and the reverse. A side writer has no rank.
std::string worker(int64_t rank);
std::optional<int64_t> rank_of(std::string_view name);

/// The file whose lock a live writer holds.
inline Path lock(const Path& worker) { return worker / "lock"; }

inline Path stop_request(const Path& trial) { return trial / "stop_request"; }

/// The name that a file or folder has until it is complete.
inline Path unfinished(Path path) { return path += ".tmp"; }

/// Where a tensor's elements are in a values file.
std::string dataset(int64_t global_step, std::string_view tensor, uint32_t part);

}  // namespace tensortap::file_names
