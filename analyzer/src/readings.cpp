#include "readings.hpp"

#include <fmt/format.h>

namespace tensortap {
namespace {

/// Reads step by step, which is fastest, and then tensor by tensor what that cannot give: shards
/// put together, and imported statistics.
struct Pass {
  const Trial& trial;
  const Scope& scope;
  const std::vector<bool>& tensors;
  const std::function<void(const Reading&)>& visit;
  /// The first reason why readings may be missing.
  std::string obstacle;
  /// The sharded tensors, each with its place in the order of execution.
  std::map<uint32_t, uint32_t> sharded{};

  void read_worker(const std::string& worker, const std::function<void(double)>& progress) {
    std::vector<bool> unseen = tensors;
    std::optional<Step> last;
    StepReader reader(trial, worker);
    bool more = false;
    while ((more = reader.next()) && !scope.ends_before(reader.step())) {
      progress(reader.progress());
      for (const Record& record : reader.records()) unseen[record.tensor] = false;
      if (!scope.has(reader.step())) continue;
      last = reader.step();
      read_step(reader, worker);
    }
    for (uint32_t tensor = 0; tensor < unseen.size(); ++tensor) {
      if (unseen[tensor]) read_imported(tensor, worker);
    }
    const TrialState state = trial.state(worker);
    if (obstacle.empty() && state != TrialState::finished && !is_through(last, more)) {
      obstacle = fmt::format("the trial is unfinished ({} is {}); choose steps that it has passed",
                             worker, to_string(state));
    }
  }

  /// Whether a worker has passed the scope's steps, given the `last` that it saved of them.
  bool is_through(const std::optional<Step>& last, bool saved_later_steps) const {
    if (!last) return saved_later_steps;
    // A worker that has yet to turn up shows only in this way.
    if (scope.worker.empty() && !trial.passed_by_all(last->global_step())) return false;
    return saved_later_steps ||
           (last->complete != 0 && last->counters[scope.mode] + 1 == scope.steps.end);
  }

  void read_step(const StepReader& reader, const std::string& worker) {
    for (const Record& record : reader.records()) {
      if (!tensors[record.tensor]) continue;
      if (record.is(Record::sharded) && scope.worker.empty()) {
        sharded.try_emplace(record.tensor, record.order);
      } else {
        visit({worker, reader.step(), record, &reader, nullptr});
      }
    }
  }

  void read_imported(uint32_t number, const std::string& worker) const {
    const Tensor tensor = trial.tensor(trial.tensors()[number].name);
    for (const Sample& sample : tensor.samples(scope.mode, worker)) {
      if (scope.has(sample.step)) visit_sample(number, number, worker, sample);
    }
  }

  void read_shards(uint32_t number, uint32_t order) {
    const Tensor tensor = trial.tensor(trial.tensors()[number].name);
    for (const int64_t step : tensor.steps(scope.mode, true)) {
      if (step < scope.steps.begin || step >= scope.steps.end) continue;
      try {
        visit_sample(number, order, {}, tensor.sample(step, scope.mode));
      } catch (const TensorUnavailableForStep& error) {
        if (obstacle.empty()) obstacle = error.what();
      }
    }
  }

  void visit_sample(uint32_t tensor, uint32_t order, const std::string& worker,
                    const Sample& sample) const {
    const Record record{.tensor = tensor,
                        .order = order,
                        .requested = sample.requested,
                        .dtype = sample.dtype,
                        .whole = static_cast<uint8_t>(sample.whole),
                        .stats = sample.stats};
    visit({worker, sample.step, record, nullptr, &sample});
  }
};

}  // namespace

std::optional<double> Reading::value(Statistic statistic) const {
  if (sample != nullptr && !sample->reported.empty()) {
    const auto found = sample->reported.find(statistic);
    return found == sample->reported.end() ? std::nullopt : std::optional(found->second);
  }
  constexpr StatisticSet products = set_of(Statistic::prod) | set_of(Statistic::abs_prod);
  if ((set_of(statistic) & products) != 0 && (record.requested & products) == 0)
    return std::nullopt;
  return record.stats.get(statistic);
}

std::string for_each_reading(const Trial& trial, const Scope& scope,
                             const std::vector<bool>& tensors,
                             const std::function<void(const Reading&)>& visit) {
  Pass pass{trial, scope, tensors, visit, scope.first_gap(trial)};
  const std::vector<std::string> workers = scope.workers(trial);
  double done = 0;
  for (const std::string& worker : workers) {
    pass.read_worker(worker, [&](double share) {
      scope.progress((done + share) / static_cast<double>(workers.size()));
    });
    ++done;
  }
  for (const auto& [tensor, order] : pass.sharded) pass.read_shards(tensor, order);
  return pass.obstacle;
}

}  // namespace tensortap
