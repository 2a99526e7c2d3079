#pragma once

#include <string>
#include <tuple>
#include <vector>

#include <tensortap/measurement.hpp>
#include <tensortap/record.hpp>

namespace tensortap {

/// A row of the side table of measurements, stored byte for byte.
struct MeasurementRow {
  /// These three name the record.
  uint32_t step = 0;
  uint32_t tensor = 0;
  uint32_t part = 0;
  MeasurementKind kind{};
  /// Where its `count` values begin in `Tables::payloads`.
  uint32_t first = 0;
  uint32_t count = 0;

  auto key() const { return std::tuple(step, tensor, part, kind); }
};

/// A run of consecutive steps: what one journal holds, and then the stats file that replaces it.
struct Tables {
  /// The attempt's whole catalog so far.
  std::string catalog{};
  std::vector<int64_t> shapes{};
  std::vector<double> payloads{};
  /// Lines of JSON.
  std::string facts{};
  std::vector<MeasurementRow> measurements{};
  std::vector<Step> steps{};
  std::vector<Record> records{};

  /// How many rows each table has.
  struct Sizes {
    size_t catalog = 0;
    size_t shapes = 0;
    size_t payloads = 0;
    size_t facts = 0;
    size_t measurements = 0;
    size_t steps = 0;
    size_t records = 0;
  };
  Sizes sizes() const {
    return {catalog.size(),      shapes.size(), payloads.size(), facts.size(),
            measurements.size(), steps.size(),  records.size()};
  }
  /// Takes back what could not be written or read.
  void shrink_to(const Sizes& sizes) {
    catalog.resize(sizes.catalog);
    shapes.resize(sizes.shapes);
    payloads.resize(sizes.payloads);
    facts.resize(sizes.facts);
    measurements.resize(sizes.measurements);
    steps.resize(sizes.steps);
    records.resize(sizes.records);
  }
  /// Starts the next run.
  void clear_rows() { shrink_to({catalog.size()}); }
};

}  // namespace tensortap
