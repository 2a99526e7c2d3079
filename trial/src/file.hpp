#pragma once

#include <filesystem>
#include <optional>
#include <span>

namespace tensortap {

/// While this lives, a forked child finds /dev/null behind `descriptor`. So a child, such as a data
/// loader's worker, can neither write to the trial nor keep its lock alive.
class HiddenFromChildren {
 public:
  explicit HiddenFromChildren(int descriptor);
  ~HiddenFromChildren();
  HiddenFromChildren(const HiddenFromChildren&) = delete;
  HiddenFromChildren& operator=(const HiddenFromChildren&) = delete;

 private:
  int descriptor_;
};

/// An open file. Every failure throws an Error that names it.
class File {
 public:
  /// `flags` are those of open(2).
  File(std::filesystem::path path, int flags);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  size_t size() const;
  /// Fills `out` from `offset`, or returns false if the file ends first.
  bool read(size_t offset, std::span<std::byte> out) const;
  void write(size_t offset, std::span<const std::byte> bytes) const;
  void truncate(size_t size) const;
  void sync() const;

  /// Takes the file's lock until it closes, or returns false if another open file has it.
  /// On a file system without locks, nobody ever has it.
  bool try_lock();
  bool locked_by_another() const;

 private:
  [[noreturn]] void fail(std::string_view action) const;

  std::filesystem::path path_;
  int descriptor_;
  std::optional<HiddenFromChildren> hidden_;
};

/// Gives a finished file or folder its real name, in an order that survives a power cut.
void sync_and_rename(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace tensortap
