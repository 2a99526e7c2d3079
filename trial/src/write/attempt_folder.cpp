#include "write/attempt_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "format/file_names.hpp"
#include "store/folder.hpp"
#include "write/resume_point.hpp"

namespace tensortap {

namespace fs = std::filesystem;

namespace {

constexpr size_t spare_bytes = size_t{64} << 10;

[[noreturn]] void refuse_running(const fs::path& directory, const std::string& worker) {
  throw Error(fmt::format("{} is being written by a running {}; choose another directory",
                          directory.string(), worker));
}

[[noreturn]] void refuse_used(const fs::path& directory) {
  throw Error(fmt::format("{} already holds a trial; choose another directory or pass resume=True",
                          directory.string()));
}

[[noreturn]] void refuse_unwritable(const fs::path& directory, const fs::filesystem_error& error) {
  throw Error(fmt::format("cannot write to {}: {}", directory.string(), error.code().message()));
}

/// The kernel may still hold the end of a killed attempt's journal. A power cut must not take that
/// and leave the steps that follow it.
void sync_journals(const fs::path& attempt) {
  refuse_link(attempt);
  for (const size_t number : file_names::journal.list(attempt)) {
    const fs::path journal = file_names::journal.at(attempt, number);
    if (is_plain_file(journal)) sync_path(journal);
  }
}

}  // namespace

void check_available(const fs::path& directory, const WriterOptions& options) {
  const fs::path worker = directory / options.worker;
  refuse_link(worker);
  if (is_locked(file_names::lock(worker))) refuse_running(directory, options.worker);
  if (options.resume) return;
  if (!file_names::attempt.list(worker).empty() || holds_another_job(directory, options))
    refuse_used(directory);
}

struct Reservation::State {
  ~State() {
    // Another rank that holds the directory may be about to write to it.
    if (getpid() != owner || (folder && folder->locked_by_another())) return;
    for (const fs::path& path : made) try_remove(path);
  }

  pid_t owner = getpid();
  std::vector<fs::path> made;
  std::optional<File> folder;
};

Reservation::Reservation(const fs::path& directory, const WriterOptions& options)
    : state_(std::make_unique<State>()) {
  const fs::path local = local_directory(directory);
  check_available(local, options);
  if (options.resume) EarlierAttempt::last(local / options.worker);  // Throws for a newer format.
  try {
    const fs::path worker = absolute(local) / options.worker;
    make_folders(is_there(worker) ? worker : worker.parent_path(), state_->made);
  } catch (const fs::filesystem_error& error) {
    refuse_unwritable(local, error);
  }
  state_->folder.emplace(local, O_RDONLY).lock_shared();
}

Reservation::~Reservation() = default;

AttemptFolder::Created::~Created() {
  if (keep) return;
  if (!attempt.empty()) {
    // It is renamed first, so that neither a reader nor a crash finds half of it.
    remove_tree(try_rename(attempt, file_names::unfinished(attempt))
                    ? file_names::unfinished(attempt)
                    : attempt);
  }
  // A folder that another worker has begun to use is not empty, and stays.
  for (const fs::path& path : others) try_remove(path);
}

AttemptFolder::AttemptFolder(const fs::path& directory, const WriterOptions& options) {
  // The path is made absolute, since the program may change its working directory.
  const fs::path worker = absolute(directory) / options.worker;
  try {
    refuse_link(worker);
    make_folders(worker, created_.others);
    const fs::path lock = file_names::lock(worker);
    const bool had_lock = is_there(lock);
    if (!lock_.emplace(lock, O_RDWR | O_CREAT | O_NOFOLLOW).try_lock())
      refuse_running(directory, options.worker);
    if (!had_lock) created_.others.insert(created_.others.begin(), lock);
    const std::vector<size_t> earlier = file_names::attempt.list(worker);
    if (!earlier.empty() && !options.resume) refuse_used(directory);
    if (!earlier.empty()) sync_journals(file_names::attempt.at(worker, earlier.back()));
    created_.attempt = path_ = file_names::unfinished(
        file_names::attempt.at(worker, earlier.empty() ? 0 : earlier.back() + 1));
    remove_tree(path_);
    std::vector<fs::path> made;
    make_folders(path_, made);
  } catch (const fs::filesystem_error& error) {
    refuse_unwritable(directory, error);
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
