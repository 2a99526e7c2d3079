#pragma once

#include <filesystem>
#include <functional>
#include <ostream>

namespace tensortap {

/// A file or folder that is made under a temporary name, so that it appears whole or not at all.
class Draft {
 public:
  enum class Replaces : uint8_t { nothing, a_file, an_empty_folder };

  /// Creates the folders above `destination`. Throws Error if something else is there.
  Draft(const std::filesystem::path& destination, Replaces replaces);
  /// Removes what was not published.
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  /// Where to make it.
  std::filesystem::path path() const { return folder_ / "draft"; }
  void publish() const;

 private:
  void check_destination() const;

  std::filesystem::path destination_;
  Replaces replaces_;
  std::filesystem::path folder_;
};

/// Creates a file with what `fill` writes. Throws Error, with the cause, if that fails.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& fill);

}  // namespace tensortap
