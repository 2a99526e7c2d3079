#pragma once

#include <string>
#include <vector>

#include <tensortap/record.hpp>

namespace tensortap {

/// A run of consecutive steps: what one journal holds, and then the stats file that replaces it.
/// All four tables only ever grow.
struct Tables {
  /// The attempt's whole catalog so far.
  std::string catalog;
  std::vector<int64_t> shapes;
  std::vector<Step> steps;
  std::vector<Record> records;
};

}  // namespace tensortap
