#pragma once

#include <optional>
#include <vector>

#include <tensortap/writer.hpp>

#include "store/file.hpp"

namespace tensortap {

/// Throws Error if a worker with these options may not write to `directory`: the worker is running
/// there, or its data or another job's is there and is not to be resumed. It changes nothing.
void check_available(const std::filesystem::path& directory, const WriterOptions& options);

/// A writer's claim on its worker's folder: the lock, and the folder of a new attempt.
/// Unless `keep` is called, destruction removes whatever was created.
class AttemptFolder {
 public:
  /// Throws Error if the directory is unwritable, in use, or holds data that is not to be resumed.
  AttemptFolder(const std::filesystem::path& directory, const WriterOptions& options);

  /// The attempt's folder. It has a temporary name until `publish`.
  const std::filesystem::path& path() const { return path_; }
  /// Lets readers see the attempt, once its first journal is there.
  void publish();
  /// False once the published folder has been deleted, moved or replaced.
  bool in_place() const { return opened_ && opened_->is_at(path_); }
  /// Gives up the little disk space that is held so that a gap can be recorded on a full disk.
  void free_spare_room() { spare_room_.reset(); }
  /// Chooses whether destruction leaves the attempt on disk.
  void keep(bool keep) { created_.keep = keep; }

 private:
  /// Removes what was created. It is a member, so that it also runs if the constructor throws.
  struct Created {
    ~Created();
    std::filesystem::path attempt;
    /// The lock and the folders above the attempt, innermost first.
    std::vector<std::filesystem::path> others;
    bool keep = false;
  };

  std::optional<File> lock_;
  Created created_;
  std::filesystem::path path_;
  std::optional<File> opened_;
  std::optional<File> spare_room_;
};

}  // namespace tensortap
