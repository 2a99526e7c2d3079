#include <fmt/format.h>

#include <tensortap/trial.hpp>

#include "pieces.hpp"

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

}  // namespace

const TensorInfo& Tensor::info() const { return data_->tensors.infos[number_]; }

std::vector<int64_t> Tensor::steps(Mode mode, bool show_incomplete_steps) const {
  std::vector<int64_t> steps;
  for (WorkerLog* worker : data_->select_intact()) {
    for (const Stretch& stretch : worker->stretches()) {
      for (const Record& record : worker->records(stretch, number_)) {
        const Step& step = stretch.segment->steps()[record.step];
        if (step.in(mode) && (show_incomplete_steps || data_->complete(*worker, step)))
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
  std::vector<size_t> shards;
  for (WorkerLog* log : data_->select(worker)) {
    log->require_intact();
    for (const Stretch& stretch : log->stretches()) {
      for_each_parts(log->records(stretch, number_), [&](std::span<const Record> parts) {
        const Step& step = stretch.segment->steps()[parts[0].step];
        const bool merges = worker.empty() && parts[0].is(Record::sharded);
        if (!step.in(mode) || (merges && !data_->passed_by_all(*log, step))) return;
        if (merges) shards.push_back(samples.size());
        samples.push_back(sample_of(*stretch.segment, parts));
      });
    }
    if (!samples.empty()) break;
  }
  for (const size_t row : shards) samples[row] = sample(samples[row].step.counters[mode], mode);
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
