#include "file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>
#include <set>

#include <tensortap/error.hpp>

namespace tensortap {
namespace {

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

struct flock whole_file() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  return lock;
}

}  // namespace

HiddenFromChildren::HiddenFromChildren(int descriptor) : descriptor_(descriptor) {
  const std::scoped_lock lock(hidden().mutex);
  hidden().descriptors.insert(descriptor_);
}

HiddenFromChildren::~HiddenFromChildren() {
  const std::scoped_lock lock(hidden().mutex);
  hidden().descriptors.erase(descriptor_);
}

File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail("open");
}

File::~File() {
  hidden_.reset();
  close(descriptor_);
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
  hidden_.emplace(descriptor_);
  struct flock lock = whole_file();
  return fcntl(descriptor_, F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

bool File::locked_by_another() const {
  struct flock lock = whole_file();
  return fcntl(descriptor_, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void sync_and_rename(const std::filesystem::path& from, const std::filesystem::path& to) {
  File(from, O_RDONLY).sync();
  std::filesystem::rename(from, to);
  File(to.parent_path(), O_RDONLY).sync();
}

}  // namespace tensortap
