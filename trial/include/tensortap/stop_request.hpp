// The one message that goes from a reader to a running job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace tensortap {

/// Asks the run that writes a trial to stop.
struct StopRequest {
  /// The first training step that is not to be run. Naming one lets all workers stop together.
  int64_t step = 0;
  /// In nanoseconds since the Unix epoch. It tells this request from an earlier run's.
  int64_t time = 0;
  std::string reason{};

  bool operator==(const StopRequest&) const = default;

  /// Replaces any earlier request in the trial's `directory`. Throws Error.
  void write(const std::filesystem::path& directory) const;
  static std::optional<StopRequest> read(const std::filesystem::path& directory);
};

}  // namespace tensortap
