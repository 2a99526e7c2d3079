#include "scope/scope_reader.hpp"

#include <fmt/format.h>

namespace tensortap {

ScopeReader::ScopeReader(const Trial& trial, const Scope& scope, std::vector<bool> chosen,
                         std::span<const Quantity> quantities)
    : trial_(trial),
      scope_(scope),
      chosen_(std::move(chosen)),
      job_(trial, scope.worker),
      obstacle_(scope.missing_data(trial)) {
  if (std::ranges::count(quantities, Quantity(Derived::update_ratio)) > 0)
    ratios_.resize(chosen_.size());
}

bool ScopeReader::next() {
  while (job_.next()) {
    scope_.progress(job_.progress());
    if (workers_.size() <= job_.worker_number()) workers_.resize(job_.worker_number() + 1);
    Worker& worker = workers_[job_.worker_number()];
    if (worker.name.empty()) worker.name = job_.current().worker();
    if (scope_.ends_before(step())) {
      worker.went_beyond = true;
      job_.drop_worker();
      continue;
    }
    // The ratio at the scope's first step needs the step before it.
    if (!ratios_.empty()) measure_updates(worker);
    if (!scope_.has(step())) continue;
    worker.last = step();
    if (step().complete == 0 && obstacle_.empty()) obstacle_ = describe_cut_step(job_);
    choose_records();
    return true;
  }
  return false;
}

void ScopeReader::measure_updates(Worker& worker) {
  const StepReader& reader = job_.current();
  worker.meters.resize(chosen_.size());
  for (const Record& record : reader.records()) {
    if (!chosen_[record.tensor]) continue;
    ratios_[record.tensor] = worker.meters[record.tensor].ratio(
        step(), record.stats, reader.measurement(record, MeasurementKind::update_size));
  }
}

void ScopeReader::choose_records() {
  records_.clear();
  for (const auto records : {job_.current().records(), job_.current().imported()}) {
    for (const Record& record : records) {
      if (!chosen_[record.tensor]) continue;
      if (record.is(Record::sharded)) {
        if (job_.repeats(record)) continue;
        if (job_.lacks_shards(record) && obstacle_.empty())
          obstacle_ = describe_lacking_shard(job_, trial_.tensors()[record.tensor].name);
      }
      records_.push_back(&record);
    }
  }
}

std::string_view ScopeReader::worker_of(const Record& record) const {
  if (record.is(Record::sharded) && job_.is_merged(record)) return {};
  return job_.current().worker();
}

std::optional<double> ScopeReader::value(const Record& record, Quantity quantity) const {
  if (record.is(Record::sharded) && job_.lacks_shards(record) && record.stats.nan_count == 0)
    return std::nullopt;
  if (!record.is(Record::reported)) {
    return quantity == Quantity(Derived::update_ratio) ? ratios_.at(record.tensor)
                                                       : value_of(quantity, record);
  }
  return value_of(quantity, record,
                  job_.current().measurement(record, MeasurementKind::imported_statistics));
}

bool ScopeReader::has_passed_scope(const std::string& worker) const {
  const auto found = std::ranges::find(workers_, worker, &Worker::name);
  if (found == workers_.end()) return false;
  if (!found->last) return found->went_beyond;
  // This is false while a rank that the job expects has yet to turn up.
  if (scope_.worker.empty() && !trial_.passed_by_all(found->last->global_step())) return false;
  return found->went_beyond || found->last->counters[scope_.mode] + 1 == scope_.steps.end;
}

std::string ScopeReader::obstacle() const {
  if (!obstacle_.empty()) return obstacle_;
  for (const std::string& worker : scope_.workers(trial_)) {
    const TrialState state = trial_.state(worker);
    if (state == TrialState::finished || has_passed_scope(worker)) continue;
    return fmt::format("the trial is unfinished ({} is {}); choose steps that it has passed",
                       worker, to_string(state));
  }
  return {};
}

std::string describe_cut_step(const JobReader& job) {
  return fmt::format("{} was cut short; choose steps without it",
                     describe_place(job.current().step(), job.current().worker()));
}

std::string describe_lacking_shard(const JobReader& job, const std::string& tensor) {
  return fmt::format("'{}' lacks a shard at {}", tensor, describe_place(job.current().step(), {}));
}

}  // namespace tensortap
