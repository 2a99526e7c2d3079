#include "attempt_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <ftw.h>

#include <cstdio>

#include "layout.hpp"

namespace tensortap {

namespace fs = std::filesystem;

namespace {

/// PyTorch's own builds export a copy of std::filesystem::remove_all that crashes.
void remove_tree(const fs::path& folder) {
  nftw(
      folder.c_str(), [](const char* path, auto...) { return std::remove(path); }, 4,
      FTW_DEPTH | FTW_PHYS);
}

}  // namespace

AttemptFolder::Created::~Created() {
  if (keep) return;
  std::error_code ignored;
  if (!attempt.empty()) remove_tree(attempt);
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
  std::error_code error;
  for (fs::path path = worker; !exists(path, error) && path.has_relative_path();
       path = path.parent_path()) {
    if (!is_symlink(path, error)) created_.others.push_back(path);
  }
  create_directories(worker, error);
  if (error)
    throw Error(fmt::format("cannot write to {}: {}", directory.string(), error.message()));

  const fs::path lock = layout::lock(worker);
  const bool had_lock = exists(lock);
  if (!lock_.emplace(lock, O_RDWR | O_CREAT).try_lock()) {
    throw Error(fmt::format("{} is being written by a running {}; choose another directory",
                            directory.string(), options.worker));
  }
  if (!had_lock) created_.others.insert(created_.others.begin(), lock);
  const size_t earlier = layout::attempt.count(worker);
  if (earlier > 0 && !options.resume) {
    throw Error(
        fmt::format("{} already holds a trial; choose another directory or pass resume=True",
                    directory.string()));
  }
  created_.attempt = path_ = layout::unfinished(layout::attempt.at(worker, earlier));
  remove_tree(path_);
  create_directory(path_, error);
  if (error)
    throw Error(fmt::format("cannot write to {}: {}", directory.string(), error.message()));
}

void AttemptFolder::publish() {
  const fs::path finished = fs::path(path_).replace_extension();
  sync_and_rename(path_, finished);
  created_.attempt = path_ = finished;
}

}  // namespace tensortap
