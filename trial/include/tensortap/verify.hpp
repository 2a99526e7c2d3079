#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <tensortap/trial_errors.hpp>

namespace tensortap {

struct Verification {
  /// How many files were checked, counting those that should be there and are not.
  size_t files = 0;
  /// What is wrong with each damaged or missing file. The message names the file.
  std::map<std::filesystem::path, std::string> damage;
  /// See Trial::missing_workers.
  std::vector<std::string> missing_workers{};
};

/// Reads everything that a trial holds, hidden steps too, and checks every checksum.
/// Throws as Trial's constructor does.
Verification verify_trial(const std::filesystem::path& directory);

}  // namespace tensortap
