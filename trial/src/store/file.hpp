#pragma once

#include <filesystem>
#include <span>

namespace tensortap {

/// An open file. Every failure throws an Error that names it.
class File {
 public:
  /// `flags` are those of open(2).
  File(std::filesystem::path path, int flags);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  size_t size() const;
  /// Whether `path` still leads to this file.
  bool is_at(const std::filesystem::path& path) const;
  /// Fills `out` from `offset`, or returns false if the file ends first.
  bool read(size_t offset, std::span<std::byte> out) const;
  void write(size_t offset, std::span<const std::byte> bytes) const;
  void truncate(size_t size) const;
  void sync() const;

  /// Has a forked child find /dev/null in its place. So a child, such as a data loader's worker,
  /// can neither write to the file nor keep its lock alive.
  void hide_from_children();
  /// Takes the file's lock until it closes, or returns false if another open file has it.
  /// On a file system without locks, nobody ever has it.
  bool try_lock();
  /// Takes a lock that others may share, until the file closes.
  void lock_shared();
  bool locked_by_another() const;

 private:
  [[noreturn]] void fail(std::string_view action) const;

  std::filesystem::path path_;
  int descriptor_;
  bool hidden_ = false;
};

/// While this lives, a write on this thread that passes the limit on file size only fails.
/// Otherwise it would also raise SIGXFSZ, which ends the program.
class NoFileSizeSignal {
 public:
  NoFileSizeSignal();
  ~NoFileSizeSignal();
  NoFileSizeSignal(const NoFileSizeSignal&) = delete;
  NoFileSizeSignal& operator=(const NoFileSizeSignal&) = delete;

 private:
  bool was_blocked_;
};

/// Whether there is anything at `path`. A link is not followed.
bool is_there(const std::filesystem::path& path);

/// Whether `path` is a regular file, and no link to one.
bool is_plain_file(const std::filesystem::path& path);

/// Whether `path` is a file or folder that somebody holds a lock on. A link is not followed.
bool is_locked(const std::filesystem::path& path);

/// Throws Error if `path` is a symbolic link, which could lead out of a trial.
void refuse_link(const std::filesystem::path& path);

/// Throws Error, with a message that calls it "it", unless `path` is a regular file and no link.
void require_plain_file(const std::filesystem::path& path);

/// Makes a file's contents, or a folder's list of names, survive a power cut.
void sync_path(const std::filesystem::path& path);

/// Gives a file or folder that has been synced its real name, which then survives a power cut.
void rename_and_sync(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace tensortap
