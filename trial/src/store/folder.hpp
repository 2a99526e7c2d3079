// Listing, making and removing folders, and measuring the disk.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tensortap {

/// `directory` with `~` expanded. Throws ConfigError if it is empty or a URL.
std::filesystem::path local_directory(const std::filesystem::path& directory);

/// The names in `folder`, in no order. If it cannot be listed there are none, and `error` says why.
std::vector<std::string> list_folder(const std::filesystem::path& folder, std::error_code& error);

/// Whether `path` is a folder, and no link to one.
bool is_plain_folder(const std::filesystem::path& path);

/// Makes `folder` and any above it, so that they survive a power cut. Before it starts, it adds the
/// ones that are missing to `made`, innermost first. Throws std::filesystem::filesystem_error, also
/// if the folder exists and cannot be written to.
void make_folders(const std::filesystem::path& folder, std::vector<std::filesystem::path>& made);

/// Renames a file or folder, and returns whether that worked.
bool try_rename(const std::filesystem::path& from, const std::filesystem::path& to);

/// Removes a file or an empty folder, and returns whether that worked.
bool try_remove(const std::filesystem::path& path);

/// Removes a folder and all below it, as far as it can. No link is followed.
void remove_tree(const std::filesystem::path& folder);

/// The size of the files below `folder` whose names begin with `prefix`.
size_t bytes_below(const std::filesystem::path& folder, std::string_view prefix = {});

struct DiskSpace {
  size_t capacity;
  size_t free;
};

/// Unset on a file system that gives no size, as some network file systems do.
std::optional<DiskSpace> disk_space(const std::filesystem::path& folder);

}  // namespace tensortap
