// What the fuzz targets share.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>

/// Each target defines this. It may only return, or fail a `require`.
void fuzz(std::string_view input);

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}

inline void require(bool condition) {
  if (!condition) std::abort();
}

/// A directory that lasts as long as the process.
inline const std::filesystem::path& scratch() {
  static const struct Scratch {
    ~Scratch() { remove_all(path); }
    std::string name = std::filesystem::temp_directory_path() / "tensortap-fuzz-XXXXXX";
    std::filesystem::path path = mkdtemp(name.data());
  } folder;
  return folder.path;
}

inline std::filesystem::path scratch_file(const std::string& name, std::string_view content) {
  const std::filesystem::path path = scratch() / name;
  create_directories(path.parent_path());
  remove(path);  // Some file systems write a file out at once when it is overwritten.
  std::ofstream(path) << content;
  return path;
}
