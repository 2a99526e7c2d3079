#include "write/attempt_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <ftw.h>
#include <unistd.h>

#include <cstdio>

#include "format/file_names.hpp"

namespace tensortap {

namespace fs = std::filesystem;

namespace {

constexpr size_t spare_bytes = size_t{64} << 10;

/// PyTorch's own builds export a copy of std::filesystem::remove_all that crashes.
void remove_tree(const fs::path& folder) {
  nftw(
      folder.c_str(), [](const char* path, auto...) { return std::remove(path); }, 4,
      FTW_DEPTH | FTW_PHYS);
}

/// The kernel may still hold the end of a killed attempt's journal. A power cut must not take that
/// and leave the steps that follow it.
void sync_journals(const fs::path& attempt) {
  refuse_link(attempt);
  for (const size_t number : layout::journal.list(attempt)) {
    const fs::path journal = layout::journal.at(attempt, number);
    if (is_regular_file(symlink_status(journal))) sync_path(journal);
  }
}

}  // namespace

AttemptFolder::Created::~Created() {
  if (keep) return;
  std::error_code ignored;
  if (!attempt.empty()) {
    // Renamed first, so that neither a reader nor a crash finds half of it.
    fs::rename(attempt, layout::unfinished(attempt), ignored);
    remove_tree(ignored ? attempt : layout::unfinished(attempt));
  }
  // A folder that another worker has begun to use is not empty, and stays.
  for (const fs::path& path : others) fs::remove(path, ignored);
}

AttemptFolder::AttemptFolder(const fs::path& directory, const WriterOptions& options) {
  if (directory.empty()) throw ConfigError("no output directory was given");
  if (directory.string().find("://") != std::string::npos) {
    throw ConfigError(
        fmt::format("{} is a URL; a trial needs a local or mounted directory", directory.string()));
  }
  // Absolute, since the program may change its working directory.
  const fs::path worker = absolute(directory) / options.worker;
  try {
    create_worker_folder(worker);
    const fs::path lock = layout::lock(worker);
    const bool had_lock = is_there(lock);
    if (!lock_.emplace(lock, O_RDWR | O_CREAT | O_NOFOLLOW).try_lock()) {
      throw Error(fmt::format("{} is being written by a running {}; choose another directory",
                              directory.string(), options.worker));
    }
    if (!had_lock) created_.others.insert(created_.others.begin(), lock);
    const std::vector<size_t> earlier = layout::attempt.list(worker);
    if (!earlier.empty() && !options.resume) {
      throw Error(
          fmt::format("{} already holds a trial; choose another directory or pass resume=True",
                      directory.string()));
    }
    if (!earlier.empty()) sync_journals(layout::attempt.at(worker, earlier.back()));
    created_.attempt = path_ =
        layout::unfinished(layout::attempt.at(worker, earlier.empty() ? 0 : earlier.back() + 1));
    remove_tree(path_);
    create_directory(path_);
  } catch (const fs::filesystem_error& error) {
    throw Error(fmt::format("cannot write to {}: {}", directory.string(), error.code().message()));
  }
}

void AttemptFolder::create_worker_folder(const fs::path& worker) {
  refuse_link(worker);
  std::error_code absent;
  for (fs::path path = worker; !exists(path, absent) && path.has_relative_path();
       path = path.parent_path()) {
    if (!is_symlink(path, absent)) created_.others.push_back(path);
  }
  create_directories(worker);
  for (const fs::path& folder : created_.others) {
    if (access(folder.parent_path().c_str(), R_OK) == 0) sync_path(folder.parent_path());
  }
}

void AttemptFolder::publish() {
  const fs::path finished = fs::path(path_).replace_extension();
  rename_and_sync(path_, finished);
  created_.attempt = path_ = finished;
  opened_.emplace(path_, O_PATH);
  try {
    spare_room_.emplace(path_, O_TMPFILE | O_WRONLY).hide_from_children();
    spare_room_->write(0, std::vector<std::byte>(spare_bytes));
  } catch (const Error&) {
    spare_room_.reset();  // Not every file system has nameless files.
  }
}

}  // namespace tensortap
