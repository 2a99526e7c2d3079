// Writes small trials whose every value a test chooses.
#pragma once

#include <functional>

#include <tensortap/scope.hpp>
#include <tensortap/writer.hpp>

#include "support.hpp"

namespace tensortap {

/// One worker. Destroying it without `close` is like a crash.
class SyntheticWorker {
 public:
  explicit SyntheticWorker(const std::filesystem::path& directory, WriterOptions options = {})
      : writer(directory, std::move(options)) {}

  /// Writes `count` steps, in each of which `fill` is given the number within the mode.
  SyntheticWorker& steps(int count, const std::function<void(float)>& fill,
                         Mode mode = Mode::train) {
    for (int i = 0; i < count; ++i) {
      batch = {{.counters = counters, .mode = mode}};
      fill(static_cast<float>(counters[mode]));
      if (!batch.records.empty()) writer.append(batch);
      counters = counters.after(mode);
    }
    writer.flush();
    return *this;
  }

  Record& add(const TensorInfo& info, const Array& array, bool whole = false) {
    const auto [entry, added] = numbers_.try_emplace(info.name, numbers_.size());
    if (added) writer.define(entry->second, info);
    const auto part = std::ranges::count(batch.records, entry->second, &Record::tensor);
    Record record{.tensor = entry->second,
                  .order = static_cast<uint32_t>(batch.records.size()),
                  .part = static_cast<uint32_t>(part),
                  .shape = static_cast<uint32_t>(batch.shapes.size()),
                  .dtype = array.dtype,
                  .rank = static_cast<uint8_t>(array.shape.size()),
                  .whole = static_cast<uint8_t>(whole),
                  .stats = compute_stats(array.view())};
    batch.shapes.insert(batch.shapes.end(), array.shape.begin(), array.shape.end());
    if (whole && record.is_inline()) {
      copy_elements(array.view(), 0, record.stats.count, &record.element);
    } else if (whole) {
      writer.write_value({batch.step.global_step(), record.tensor, record.part, array.dtype,
                          ChunkGrid(array.shape, size_of(array.dtype))},
                         array.view());
    }
    return batch.records.emplace_back(record);
  }

  /// Gives the record that was added last a measurement.
  void measure(MeasurementKind kind, std::vector<double> values) {
    batch.measurements.emplace_back(batch.records.size() - 1, Measurement{kind, std::move(values)});
  }

  /// Adds a tensor that was imported as one statistic.
  void add_imported(const TensorInfo& info, Statistic statistic, double value) {
    Record& record = add(info, floats({}));
    record.flags = Record::reported;
    record.requested = set_of(statistic);
    measure(MeasurementKind::imported_statistics, {static_cast<double>(statistic), value});
  }

  /// States a fact at the present counters.
  void state(Fact fact) {
    fact.counters = counters;
    writer.state(fact);
  }

  /// Adds the elements from `offset` on of a vector of `size`.
  void add_shard(const TensorInfo& info, const Array& piece, int64_t offset, int64_t size) {
    add(info, piece).flags = Record::sharded;
    batch.shapes.insert(batch.shapes.end(), {size, offset});
  }

  void gap(int64_t steps) {
    writer.note({Note::Kind::gap, "the disk is full", batch.step.mode, counters,
                 counters[Mode::global] + steps - 1});
  }

  void close() { ASSERT_EQ(writer.close(counters), ""); }

  Writer writer;
  StepCounters counters{};
  StepBatch batch{};

 private:
  std::map<std::string, uint32_t> numbers_;
};

}  // namespace tensortap
