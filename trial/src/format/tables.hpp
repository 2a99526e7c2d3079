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

  struct Sizes {
    size_t catalog = 0;
    size_t shapes = 0;
    size_t steps = 0;
    size_t records = 0;
  };
  Sizes sizes() const { return {catalog.size(), shapes.size(), steps.size(), records.size()}; }
  /// Takes back what could not be written or read.
  void shrink_to(const Sizes& sizes) {
    catalog.resize(sizes.catalog);
    shapes.resize(sizes.shapes);
    steps.resize(sizes.steps);
    records.resize(sizes.records);
  }
  /// Starts the next run.
  void clear_rows() { shrink_to({catalog.size()}); }
};

}  // namespace tensortap
