#include <fmt/format.h>

#include <ranges>

#include <tensortap/trial.hpp>

#include "read/shards.hpp"

namespace tensortap {
namespace {

double statistic_of(const Sample& sample, Statistic statistic, const std::string& name) {
  if (const auto found = sample.reported.find(statistic); found != sample.reported.end())
    return found->second;
  const StatisticSet products = set_of(Statistic::prod) | set_of(Statistic::abs_prod);
  if (!sample.reported.empty() ||
      ((set_of(statistic) & products) != 0 && (sample.requested & products) == 0)) {
    throw TensorUnavailableForStep(
        fmt::format("the {} of '{}' was not saved; list it among the reductions",
                    to_string(statistic), printable(name)));
  }
  return sample.stats.get(statistic);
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

/// Calls `visit` with each Sample of the first selected worker that has any.
void for_each_sample(TrialData& data, uint32_t tensor, Mode mode, const std::string& worker,
                     const auto& visit) {
  bool found = false;
  for (WorkerLog* log : data.select(worker)) {
    log->require_intact();
    for (const Stretch& stretch : log->stretches()) {
      // A copy, since putting shards together reads records too.
      const std::span<const Record> shared = log->records(stretch, tensor);
      const std::vector<Record> records(shared.begin(), shared.end());
      for_each_parts(records, [&](std::span<const Record> parts) {
        const Step& step = stretch.segment->steps()[parts[0].step];
        const bool merges = worker.empty() && parts[0].is(Record::sharded);
        if (!step.in(mode) || (merges && !data.passed_by_all(*log, step))) return;
        found = true;
        visit(merges ? Pieces(data, tensor, step.counters[mode], mode, worker).sample()
                     : sample_of(*stretch.segment, parts));
      });
    }
    if (found) return;
  }
}

}  // namespace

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
  for_each_sample(*data_, number_, mode, worker,
                  [&](Sample sample) { samples.push_back(std::move(sample)); });
  return samples;
}

Series Tensor::series(Statistic statistic, Mode mode, const std::string& worker) const {
  Series series;
  for_each_sample(*data_, number_, mode, worker, [&](const Sample& sample) {
    series.steps.push_back(sample.step.counters[mode]);
    series.values.push_back(statistic_of(sample, statistic, info().name));
  });
  return series;
}

}  // namespace tensortap
