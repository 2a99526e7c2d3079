#include "store/file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <mutex>
#include <set>

#include <tensortap/trial_errors.hpp>

#include "store/folder.hpp"

namespace tensortap {
namespace {

constexpr std::string_view a_link =
    "a symbolic link, which a trial may not hold; if you trust it, copy the trial with cp -rL";

struct HiddenDescriptors {
  std::mutex mutex;
  std::set<int> descriptors;
};

HiddenDescriptors& hidden() {
  // Never destroyed, since a static hook may outlive any other static.
  static HiddenDescriptors* const all = [] {
    pthread_atfork([] { hidden().mutex.lock(); }, [] { hidden().mutex.unlock(); },
                   [] {
                     const int null = open("/dev/null", O_RDWR);
                     for (const int descriptor : hidden().descriptors)
                       dup3(null, descriptor, O_CLOEXEC);
                     close(null);
                     hidden().mutex.unlock();
                   });
    return new HiddenDescriptors;
  }();
  return *all;
}

sigset_t file_size_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  return signals;
}

struct flock whole_file() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  return lock;
}

}  // namespace

File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail("open");
}

File::~File() {
  if (hidden_) {
    const std::scoped_lock lock(hidden().mutex);
    hidden().descriptors.erase(descriptor_);
  }
  close(descriptor_);
}

void File::hide_from_children() {
  const std::scoped_lock lock(hidden().mutex);
  hidden().descriptors.insert(descriptor_);
  hidden_ = true;
}

void File::fail(std::string_view action) const {
  const std::string cause = std::generic_category().message(errno);
  throw Error(fmt::format("cannot {} {}: {}", action, path_.string(), cause));
}

size_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("examine");
  return status.st_size;
}

bool File::is_at(const std::filesystem::path& path) const {
  struct stat own{};
  struct stat found{};
  // Any other failure, such as an I/O error, does not show that the file has gone.
  if (stat(path.c_str(), &found) != 0 || fstat(descriptor_, &own) != 0)
    return errno != ENOENT && errno != ENOTDIR && errno != ESTALE;
  return own.st_dev == found.st_dev && own.st_ino == found.st_ino;
}

bool File::read(size_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t done =
        TEMP_FAILURE_RETRY(pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset)));
    if (done < 0) fail("read");
    if (done == 0) return false;
    offset += done;
    out = out.subspan(done);
  }
  return true;
}

void File::write(size_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done = TEMP_FAILURE_RETRY(
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (done < 0) fail("write");
    offset += done;
    bytes = bytes.subspan(done);
  }
}

void File::truncate(size_t size) const {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail("truncate");
}

void File::sync() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail("sync");  // EINVAL: it cannot be synced.
}

bool File::try_lock() {
  hide_from_children();
  struct flock lock = whole_file();
  return fcntl(descriptor_, F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

void File::lock_shared() {
  hide_from_children();
  struct flock lock = whole_file();
  lock.l_type = F_RDLCK;
  fcntl(descriptor_, F_OFD_SETLK, &lock);
}

bool File::locked_by_another() const {
  struct flock lock = whole_file();
  return fcntl(descriptor_, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

NoFileSizeSignal::NoFileSizeSignal() {
  const sigset_t signals = file_size_signal();
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  was_blocked_ = sigismember(&before, SIGXFSZ) == 1;
}

NoFileSizeSignal::~NoFileSizeSignal() {
  if (was_blocked_) return;
  const sigset_t signals = file_size_signal();
  const timespec no_wait{};
  sigtimedwait(&signals, nullptr, &no_wait);  // Takes the signal, if a write left it pending.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

bool is_there(const std::filesystem::path& path) {
  std::error_code absent;
  return exists(symlink_status(path, absent));
}

bool is_plain_file(const std::filesystem::path& path) {
  std::error_code absent;
  return is_regular_file(symlink_status(path, absent));
}

bool is_locked(const std::filesystem::path& path) {
  try {
    return (is_plain_file(path) || is_plain_folder(path)) &&
           File(path, O_RDONLY).locked_by_another();
  } catch (const Error&) {
    if (is_there(path)) throw;
    return false;  // Its holder has just removed it.
  }
}

void refuse_link(const std::filesystem::path& path) {
  std::error_code absent;
  if (is_symlink(path, absent))
    throw DamagedTrial(printable(fmt::format("{} is {}", path.string(), a_link)));
}

void require_plain_file(const std::filesystem::path& path) {
  const std::filesystem::file_status status = symlink_status(path);
  if (!exists(status)) throw Error("it is missing");
  if (!is_regular_file(status))
    throw Error(fmt::format("it is {}", is_symlink(status) ? a_link : "not a regular file"));
}

void sync_path(const std::filesystem::path& path) { File(path, O_RDONLY).sync(); }

void rename_and_sync(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) {
    const std::string cause = std::generic_category().message(errno);
    throw Error(fmt::format("cannot create {}: {}", to.string(), cause));
  }
  sync_path(to.parent_path());
}

}  // namespace tensortap
