#include "store/folder.hpp"

#include <fmt/format.h>
#include <ftw.h>
#include <pwd.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdio>

#include <tensortap/trial.hpp>

#include "store/file.hpp"

namespace tensortap {

namespace fs = std::filesystem;

namespace {

/// The home directory of `user`, or of this process's user if that is empty. Unknown gives "".
std::string home_of(const std::string& user) {
  const char* variable = user.empty() ? std::getenv("HOME") : nullptr;
  if (variable != nullptr && *variable != '\0') return variable;
  std::vector<char> buffer(size_t{16} << 10);
  passwd entry{};
  passwd* found = nullptr;
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  }
  return found != nullptr ? found->pw_dir : "";
}

/// Also true of `s3:/bucket`, which is what Python's pathlib makes of `s3://bucket`.
bool is_url(std::string_view text) {
  const size_t scheme_end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+");
  return text.find("://") != std::string_view::npos ||
         (scheme_end > 1 && scheme_end < text.size() && text.substr(scheme_end).starts_with(":/"));
}

}  // namespace

fs::path expand_user(const fs::path& path) {
  const std::string& text = path.native();
  if (!text.starts_with('~')) return path;
  const size_t name_end = std::min(text.find('/'), text.size());
  const std::string home = home_of(text.substr(1, name_end - 1));
  return home.empty() ? path : fs::path(home + text.substr(name_end));
}

fs::path local_directory(const fs::path& directory) {
  if (directory.empty()) throw ConfigError("no output directory was given");
  if (is_url(directory.native())) {
    throw ConfigError(
        fmt::format("{} is a URL; a trial needs a local or mounted directory", directory.string()));
  }
  return expand_user(directory);
}

bool is_reserved(const fs::path& directory) {
  std::error_code absent;
  const fs::path real = canonical(expand_user(directory), absent);
  return !absent && is_locked(real);
}

std::vector<std::string> list_folder(const fs::path& folder, std::error_code& error) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder, error))
    names.push_back(entry.path().filename());
  return names;
}

bool is_plain_folder(const fs::path& path) {
  std::error_code absent;
  return is_directory(symlink_status(path, absent));
}

void make_folders(const fs::path& folder, std::vector<fs::path>& made) {
  std::error_code absent;
  const size_t before = made.size();
  for (fs::path path = folder; !exists(path, absent) && path.has_relative_path();
       path = path.parent_path()) {
    if (!is_symlink(path, absent)) made.push_back(path);
  }
  create_directories(folder);
  if (access(folder.c_str(), W_OK | X_OK) != 0)
    throw fs::filesystem_error("access", folder, {errno, std::generic_category()});
  for (const fs::path& path : std::span(made).subspan(before)) {
    if (access(path.parent_path().c_str(), R_OK) == 0) sync_path(path.parent_path());
  }
}

bool try_rename(const fs::path& from, const fs::path& to) {
  return std::rename(from.c_str(), to.c_str()) == 0;
}

bool try_remove(const fs::path& path) { return std::remove(path.c_str()) == 0; }

void remove_tree(const fs::path& folder) {
  // PyTorch's own builds export a copy of std::filesystem::remove_all that crashes.
  nftw(
      folder.c_str(), [](const char* path, auto...) { return std::remove(path); }, 4,
      FTW_DEPTH | FTW_PHYS);
}

size_t bytes_below(const fs::path& folder, std::string_view prefix) {
  size_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().filename().native().starts_with(prefix) && !entry.is_symlink() &&
        entry.is_regular_file()) {
      bytes += entry.file_size();
    }
  }
  return bytes;
}

std::optional<DiskSpace> disk_space(const fs::path& folder) {
  struct statvfs disk{};
  if (statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return std::nullopt;
  return DiskSpace{disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize};
}

}  // namespace tensortap
