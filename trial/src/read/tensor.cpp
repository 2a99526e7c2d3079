#include <fmt/format.h>

#include <ranges>

#include <tensortap/trial.hpp>

#include "read/shards.hpp"

namespace tensortap {
namespace {

[[noreturn]] void unsaved(Quantity quantity, const std::string& name, bool withheld) {
  throw TensorUnavailableForStep(why_unsaved(quantity, name, withheld ? Record::counts_only : 0));
}

double require_value(const Sample& sample, Quantity quantity, const std::string& name) {
  const std::optional<double> value = sample.value(quantity);
  if (!value) unsaved(quantity, name, sample.counts_only);
  return *value;
}

/// The last `most` steps that have the tensor, up to and including `last`.
std::vector<int64_t> steps_of(const TrialData& data, uint32_t tensor, Mode mode,
                              bool incomplete_too, int64_t last, size_t most) {
  std::vector<int64_t> steps;
  for (WorkerLog* worker : data.select_intact()) {
    std::vector<int64_t> own;
    for (const Stretch& stretch : worker->stretches() | std::views::reverse) {
      if (own.size() >= most) break;
      if (stretch.steps().front().counters[mode] > last) continue;
      for (const Record& record : worker->records(stretch, tensor) | std::views::reverse) {
        const Step& step = stretch.segment->steps()[record.step];
        const int64_t number = step.counters[mode];
        if (number <= last && step.in(mode) && (own.empty() || own.back() != number) &&
            (incomplete_too || data.complete(*worker, step))) {
          own.push_back(number);
        }
      }
    }
    std::ranges::reverse(own);
    add_steps(steps, own);
  }
  steps.erase(steps.begin(), steps.end() - static_cast<ptrdiff_t>(std::min(most, steps.size())));
  return steps;
}

/// Calls `visit` with each Sample of the first selected worker that has any. Update ratios are
/// filled in only if `with_ratios` is set, since they take another table of each file.
void for_each_sample(TrialData& data, uint32_t tensor, Mode mode, const std::string& worker,
                     bool with_ratios, const auto& visit) {
  bool found = false;
  for (WorkerLog* log : data.select(worker)) {
    log->require_intact();
    UpdateMeter meter;
    for (const Stretch& stretch : log->stretches()) {
      // A copy, since putting shards together reads records too.
      const std::span<const Record> shared = log->records(stretch, tensor);
      const std::vector<Record> records(shared.begin(), shared.end());
      for_each_parts(records, [&](std::span<const Record> parts) {
        const Step& step = stretch.segment->steps()[parts[0].step];
        const bool merges = worker.empty() && parts[0].is(Record::sharded);
        if (!step.in(mode) || (merges && !data.passed_by_all(*log, step))) return;
        found = true;
        std::optional<Pieces> shards;
        if (merges) shards.emplace(data, tensor, step.mode_step(), step.mode, worker);
        Sample sample = shards ? shards->sample() : sample_of(*stretch.segment, parts);
        sample.step = step;
        if (with_ratios) {
          sample.update_ratio = meter.ratio(
              step, sample.stats,
              shards ? shards->sum(true).update_size
                     : stretch.segment->measurement(parts, MeasurementKind::update_size));
        }
        visit(std::move(sample));
      });
    }
    if (found) return;
  }
}

}  // namespace

std::optional<double> Sample::value(Quantity quantity) const {
  if (quantity == Quantity(Derived::update_ratio)) return update_ratio;
  Record record{.requested = requested, .stats = stats};
  if (counts_only) record.flags |= Record::counts_only;
  if (!imported.empty()) record.flags |= Record::reported;
  return value_of(quantity, record, imported);
}

const TensorInfo& Tensor::info() const { return data_->tensors.infos[number_]; }

std::vector<int64_t> Tensor::steps(Mode mode, bool show_incomplete_steps) const {
  return steps_of(*data_, number_, mode, show_incomplete_steps, INT64_MAX, SIZE_MAX);
}

std::vector<int64_t> Tensor::prev_steps(int64_t step, std::optional<size_t> n, Mode mode) const {
  return steps_of(*data_, number_, mode, false, step, n.value_or(SIZE_MAX));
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
  Pieces pieces(*data_, number_, step, mode, worker);
  pieces.pick(part);
  return pieces.value();
}

Shape Tensor::shape(int64_t step, Mode mode, const std::string& worker,
                    std::optional<size_t> part) const {
  Pieces pieces(*data_, number_, step, mode, worker);
  pieces.pick(part);
  return pieces.shape();
}

Sample Tensor::sample(int64_t step, Mode mode, const std::string& worker) const {
  return Pieces(*data_, number_, step, mode, worker).sample();
}

double Tensor::reduction_value(int64_t step, Quantity quantity, Mode mode,
                               const std::string& worker) const {
  const Sample found = sample(step, mode, worker);
  if (quantity == Quantity(Derived::update_ratio)) {
    const auto [steps, ratios] = series(quantity, mode, worker);
    const auto place = std::ranges::find(steps, step);
    if (place != steps.end()) return ratios[place - steps.begin()];
  }
  if (!found.whole ||
      (quantity != Quantity(Statistic::prod) && quantity != Quantity(Statistic::abs_prod))) {
    return require_value(found, quantity, info().name);
  }
  Stats stats{.prod = 1};
  for (size_t part = 0; part < found.parts; ++part) {
    stats.prod *= compute_stats(value(step, mode, worker, part).view(), {.product = true}).prod;
  }
  return stats.finite(std::get<Statistic>(quantity));
}

std::map<Statistic, double> Tensor::reduction_values(int64_t step, Mode mode,
                                                     const std::string& worker) const {
  const Sample found = sample(step, mode, worker);
  std::map<Statistic, double> values;
  for (int number = 0; number < statistic_count; ++number) {
    const auto statistic = static_cast<Statistic>(number);
    if ((found.requested & set_of(statistic)) == 0) continue;
    if (const std::optional<double> value = found.value(statistic)) values[statistic] = *value;
  }
  return values;
}

std::vector<double> Tensor::timestamps(int64_t step, Mode mode, const std::string& worker) const {
  const Piece piece = Pieces(*data_, number_, step, mode, worker).first();
  std::vector<double> times;
  times.reserve(piece.parts.size());
  for (const Record& record : piece.parts) {
    times.push_back(record.timestamp != 0 ? record.timestamp : piece.stretch.steps()[0].start_time);
  }
  return times;
}

std::vector<Sample> Tensor::samples(Mode mode, const std::string& worker) const {
  std::vector<Sample> samples;
  for_each_sample(*data_, number_, mode, worker, info().role == Role::weight,
                  [&](Sample sample) { samples.push_back(std::move(sample)); });
  return samples;
}

Series Tensor::series(Quantity quantity, Mode mode, const std::string& worker) const {
  const bool ratios = quantity == Quantity(Derived::update_ratio);
  Series series;
  for_each_sample(*data_, number_, mode, worker, ratios, [&](const Sample& sample) {
    if ((ratios || sample.counts_only) && !sample.value(quantity)) return;
    series.steps.push_back(sample.step.counters[mode]);
    series.values.push_back(require_value(sample, quantity, info().name));
  });
  // A weight of a young run has no ratio yet, but other tensors will never have one.
  if (ratios && series.steps.empty() && info().role != Role::weight)
    unsaved(quantity, info().name, false);
  return series;
}

}  // namespace tensortap
