#include <fmt/format.h>

#include <bit>
#include <cstring>

#include <tensortap/trial.hpp>

#include "layout.hpp"
#include "trial_data.hpp"

namespace tensortap {
namespace {

/// One tensor's records at one step.
struct Parts {
  Stretch stretch;
  std::span<const Record> records;
  /// "'name' at step 3", for errors.
  std::function<std::string()> label;

  void pick(std::optional<size_t> part) {
    if (!part) return;
    if (*part >= records.size()) {
      throw TensorUnavailableForStep(
          fmt::format("{} has {} part(s), so there is no part {}", label(), records.size(), *part));
    }
    records = records.subspan(*part, 1);
  }

  Shape stacked_shape() const {
    Shape shape = stretch.segment->shape(records[0]);
    if (records[0].is(Record::reported)) {
      if (shape.empty())
        throw TensorUnavailableForStep(label() + " was imported without its shape");
      return shape;
    }
    for (const Record& record : records.subspan(1)) {
      if (record.dtype != records[0].dtype || stretch.segment->shape(record) != shape) {
        throw TensorUnavailableForStep(fmt::format(
            "{} has {} parts that differ in shape or type; pick one with part=", label(),
            records.size()));
      }
    }
    if (records.size() > 1) shape.insert(shape.begin(), static_cast<int64_t>(records.size()));
    return shape;
  }
};

Parts find_parts(const TrialData& data, uint32_t tensor, int64_t step, Mode mode,
                 const std::string& worker) {
  const auto label = [&data, tensor, step, mode] {
    return fmt::format("'{}' at {}", data.tensors.infos[tensor].name, describe_step(step, mode));
  };
  for (const Place& place : data.find(step, mode, worker)) {
    const std::span<const Record> records = place.worker->records(place.stretch, tensor);
    if (!records.empty()) return {place.stretch, records, label};
  }
  data.select_intact(worker);
  throw TensorUnavailableForStep(label() + " was not saved");
}

Sample sample_of(const Segment& segment, std::span<const Record> parts) {
  const Record merged = merge_parts(parts);
  Sample sample{segment.steps()[merged.step],
                merged.stats,
                merged.dtype,
                segment.shape(merged),
                parts.size(),
                merged.whole != 0,
                merged.requested};
  if (!merged.is(Record::reported)) return sample;
  sample.parts = 1;
  for (const Record& part : parts) {
    const int number = std::min(std::countr_zero(part.requested), statistic_count - 1);
    sample.reported[static_cast<Statistic>(number)] = std::bit_cast<double>(part.element);
  }
  return sample;
}

double statistic_of(const Sample& sample, Statistic statistic, const std::string& name) {
  if (const auto found = sample.reported.find(statistic); found != sample.reported.end())
    return found->second;
  const StatisticSet products = set_of(Statistic::prod) | set_of(Statistic::abs_prod);
  if (!sample.reported.empty() ||
      ((set_of(statistic) & products) != 0 && (sample.requested & products) == 0)) {
    throw TensorUnavailableForStep(fmt::format(
        "the {} of '{}' was not saved; list it among the reductions", to_string(statistic), name));
  }
  return sample.stats.get(statistic);
}

/// Appends the elements of one record to `out`.
void read_elements(TrialData& data, const Stretch& stretch, const std::string& name,
                   const Record& record, std::vector<std::byte>& out) {
  const size_t width = size_of(record.dtype);
  const Shape shape = stretch.segment->shape(record);
  const auto grow = [&](int64_t count) {
    out.resize(out.size() + count * width);
    return std::span(out).last(count * width);
  };
  if (record.is_inline()) {
    const bool empty = std::ranges::count(shape, 0) > 0;
    if (empty != (record.stats.count == 0) || (!empty && shape != Shape(shape.size(), 1))) {
      throw DamagedTrial(
          fmt::format("{} is damaged: a shape is malformed", stretch.attempt->folder.string()));
    }
    if (!empty) std::memcpy(grow(1).data(), &record.element, width);
    return;
  }
  const std::filesystem::path path = layout::values.at(stretch.attempt->folder, record.value_file);
  reading(path, [&] {
    const std::string inside = layout::dataset(stretch.steps()[0].global_step(), name, record.part);
    const hdf5::Dataset dataset(data.files.open(path), inside, width);
    if (dataset.shape() != (shape.empty() ? Shape{1} : shape))
      throw Error("a dataset has the wrong shape");
    dataset.read(0, grow(dataset.count()));
  });
}

}  // namespace

const TensorInfo& Tensor::info() const { return data_->tensors.infos[number_]; }

std::vector<int64_t> Tensor::steps(Mode mode, bool show_incomplete_steps) const {
  std::vector<int64_t> steps;
  for (WorkerLog* worker : data_->select_intact()) {
    for (const Stretch& stretch : worker->stretches()) {
      for (const Record& record : worker->records(stretch, number_)) {
        const Step& step = stretch.segment->steps()[record.step];
        if (step.in(mode) && (step.complete != 0 || show_incomplete_steps))
          steps.push_back(step.counters[mode]);
      }
    }
  }
  return in_order(std::move(steps));
}

std::vector<int64_t> Tensor::prev_steps(int64_t step, std::optional<size_t> n, Mode mode) const {
  std::vector<int64_t> all = steps(mode);
  all.erase(std::ranges::upper_bound(all, step), all.end());
  const auto last = std::span(all).last(std::min(n.value_or(all.size()), all.size()));
  return {last.begin(), last.end()};
}

std::vector<std::string> Tensor::workers(int64_t step, Mode mode) const {
  data_->select_intact();
  std::vector<std::string> names;
  for (const Place& place : data_->find(step, mode)) {
    if (!place.worker->records(place.stretch, number_).empty())
      names.push_back(place.worker->name());
  }
  return names;
}

Array Tensor::value(int64_t step, Mode mode, const std::string& worker,
                    std::optional<size_t> part) const {
  Parts parts = find_parts(*data_, number_, step, mode, worker);
  parts.pick(part);
  if (merge_parts(parts.records).whole == 0) {
    throw TensorUnavailableForStep(
        parts.label() + " has statistics but no elements; use reduction_value, or save it whole");
  }
  Array array{parts.records[0].dtype, parts.stacked_shape(), {}};
  for (const Record& record : parts.records)
    read_elements(*data_, parts.stretch, info().name, record, array.bytes);
  return array;
}

Shape Tensor::shape(int64_t step, Mode mode, const std::string& worker,
                    std::optional<size_t> part) const {
  Parts parts = find_parts(*data_, number_, step, mode, worker);
  parts.pick(part);
  return parts.stacked_shape();
}

Sample Tensor::sample(int64_t step, Mode mode, const std::string& worker) const {
  const Parts parts = find_parts(*data_, number_, step, mode, worker);
  return sample_of(*parts.stretch.segment, parts.records);
}

double Tensor::reduction_value(int64_t step, Statistic statistic, Mode mode,
                               const std::string& worker) const {
  const Sample found = sample(step, mode, worker);
  if (!found.whole || (statistic != Statistic::prod && statistic != Statistic::abs_prod)) {
    return statistic_of(found, statistic, info().name);
  }
  Stats stats{.prod = 1};
  for (size_t part = 0; part < found.parts; ++part) {
    stats.prod *= compute_stats(value(step, mode, worker, part).view(), {.product = true}).prod;
  }
  return stats.finite(statistic);
}

std::map<Statistic, double> Tensor::reduction_values(int64_t step, Mode mode,
                                                     const std::string& worker) const {
  const Sample found = sample(step, mode, worker);
  std::map<Statistic, double> values;
  for (int number = 0; number < statistic_count; ++number) {
    const auto statistic = static_cast<Statistic>(number);
    if ((found.requested & set_of(statistic)) != 0)
      values[statistic] = statistic_of(found, statistic, info().name);
  }
  return values;
}

std::vector<double> Tensor::timestamps(int64_t step, Mode mode, const std::string& worker) const {
  const Parts parts = find_parts(*data_, number_, step, mode, worker);
  std::vector<double> times;
  for (const Record& record : parts.records) {
    times.push_back(record.timestamp != 0 ? record.timestamp : parts.stretch.steps()[0].start_time);
  }
  return times;
}

std::vector<Sample> Tensor::samples(Mode mode, const std::string& worker) const {
  std::vector<Sample> samples;
  for (WorkerLog* log : data_->select(worker)) {
    log->require_intact();
    for (const Stretch& stretch : log->stretches()) {
      for_each_parts(log->records(stretch, number_), [&](std::span<const Record> parts) {
        if (stretch.segment->steps()[parts[0].step].in(mode))
          samples.push_back(sample_of(*stretch.segment, parts));
      });
    }
    if (!samples.empty()) break;
  }
  return samples;
}

Series Tensor::series(Statistic statistic, Mode mode, const std::string& worker) const {
  Series series;
  for (const Sample& sample : samples(mode, worker)) {
    series.steps.push_back(sample.step.counters[mode]);
    series.values.push_back(statistic_of(sample, statistic, info().name));
  }
  return series;
}

}  // namespace tensortap
