#include "format/table_checks.hpp"

#include <tensortap/error.hpp>

#include "format/measurements.hpp"

namespace tensortap {
namespace {

/// The number of elements, or -1 if a size is negative or the product overflows.
int64_t count_of(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return -1;
  }
  return count;
}

bool counts_add_up(const Stats& stats) {
  int64_t left = stats.count;
  for (const int64_t count :
       {stats.nan_count, stats.positive_inf_count, stats.negative_inf_count}) {
    if (count < 0 || count > left) return false;
    left -= count;
  }
  return stats.zero_count >= 0 && stats.zero_count <= stats.count;
}

bool shapes_fit(const Record& record, std::span<const int64_t> shapes) {
  if (record.rank > max_rank || record.shape + record.sizes() > shapes.size()) return false;
  const auto list = [&](size_t number) {
    return shapes.subspan(record.shape + number * record.rank, record.rank);
  };
  if (record.is(Record::sharded) && count_of(list(1)) < 0) return false;
  const int64_t count = count_of(list(0));
  return record.whole != 0 ? count == record.stats.count : count >= 0;
}

}  // namespace

void check_counters(const StepCounters& counters) {
  const auto in_range = [](int64_t count) { return count >= 0 && count < int64_t{1} << 62; };
  if (!std::ranges::all_of(counters.by_mode, in_range)) throw Error("a step number is impossible");
}

void check_steps(std::span<const Step> steps) {
  for (size_t row = 0; row < steps.size(); ++row) {
    const Step& step = steps[row];
    check_counters(step.counters);
    if (step.mode > Mode::predict || step.module_state > ModuleState::evaluating ||
        step.update > Update::skipped ||
        (row > 0 && step.global_step() <= steps[row - 1].global_step())) {
      throw Error("a step is malformed");
    }
  }
}

void check_record(const Record& record, size_t tensors, const Tables& tables) {
  if (record.tensor >= tensors || record.step >= tables.steps.size() ||
      static_cast<int>(record.dtype) >= dtype_count || !counts_add_up(record.stats) ||
      !shapes_fit(record, tables.shapes) || (record.is(Record::reported) && record.whole != 0)) {
    throw Error("a record is malformed");
  }
}

void check_measurement(const MeasurementRow& row, size_t steps, std::span<const double> payloads) {
  if (row.step >= steps || size_t{row.first} + row.count > payloads.size() ||
      !is_well_formed(row.kind, payloads.subspan(row.first, row.count))) {
    throw Error("a measurement is malformed");
  }
}

}  // namespace tensortap
