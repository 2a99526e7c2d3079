#include "disk_calls.hpp"

#include <dlfcn.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

namespace tensortap {
namespace {

std::atomic<const std::function<int(const DiskCall&)>*> decider;

template <typename Function>
Function* original(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

bool fails(DiskCall::Kind kind, const std::filesystem::path& path) {
  const auto* decide = decider.load();
  const int error = decide != nullptr ? (*decide)({kind, path}) : 0;
  if (error != 0) errno = error;
  return error != 0;
}

bool fails(DiskCall::Kind kind, int descriptor) {
  return decider != nullptr &&
         fails(kind, std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor)));
}

}  // namespace

std::optional<DiskSize> claimed_disk_size;

DiskCalls::DiskCalls(std::function<int(const DiskCall&)> decide) : decide_(std::move(decide)) {
  decider = &decide_;
}

DiskCalls::~DiskCalls() { decider = nullptr; }

}  // namespace tensortap

using namespace tensortap;

extern "C" {

ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  static const auto real = original(pwrite, "pwrite");
  if (decider != nullptr) real(descriptor, bytes, size / 2, offset);
  return fails(DiskCall::Kind::write, descriptor) ? -1 : real(descriptor, bytes, size, offset);
}

int ftruncate(int descriptor, off_t size) noexcept {
  static const auto real = original(ftruncate, "ftruncate");
  return fails(DiskCall::Kind::truncate, descriptor) ? -1 : real(descriptor, size);
}

int fsync(int descriptor) {
  static const auto real = original(fsync, "fsync");
  if (fails(DiskCall::Kind::sync, descriptor)) return -1;
  return decider != nullptr ? 0 : real(descriptor);  // Thousands of real ones would take long.
}

int rename(const char* from, const char* to) noexcept {
  static const auto real = original(rename, "rename");
  return fails(DiskCall::Kind::rename, from) ? -1 : real(from, to);
}

int remove(const char* path) noexcept {
  static const auto real = original(remove, "remove");
  return fails(DiskCall::Kind::remove, path) ? -1 : real(path);
}

int statvfs(const char* path, struct statvfs* disk) noexcept {
  static const auto real = original(statvfs, "statvfs");
  if (!claimed_disk_size) return real(path, disk);
  disk->f_frsize = 1;
  disk->f_blocks = claimed_disk_size->capacity;
  disk->f_bavail = claimed_disk_size->free;
  return 0;
}

}  // extern "C"
