#include "comparison.hpp"

#include <fmt/format.h>

#include <bit>
#include <utility>

#include <tensortap/hook_config.hpp>

#include "distance.hpp"
#include "scope/scope_reader.hpp"

namespace tensortap {
namespace {

auto place_of(const Finding& finding) {
  return std::tuple(!is_ranked(finding.worker), finding.step.global_step(), finding.order);
}

Difference difference_of(Finding finding, const std::string& worker, Basis basis) {
  finding.rule = "diff";
  finding.severity = Severity::error;
  finding.worker = worker;
  return {std::move(finding), basis};
}

}  // namespace

Comparison::Comparison(const Trial& first, const Trial& second, const DiffOptions& options)
    : trials_{&first, &second},
      options_(options),
      jobs_{JobReader(first, options.scope.worker), JobReader(second, options.scope.worker)} {}

void Comparison::catch_up() {
  const Scope& scope = options_.scope;
  for (const size_t side : {0, 1}) index_tensors(side);
  while (jobs_[0].next()) {
    scope.progress(jobs_[0].progress());
    const Step& step = jobs_[0].current().step();
    if (scope.ends_before(step)) {
      jobs_[0].drop_worker();
    } else if (scope.has(step) && jobs_[1].align_with(jobs_[0]) &&
               scope.has(jobs_[1].current().step())) {
      compare_step();
    }
  }
}

/// Gives a slot to each tensor that is new, as a running trial gains some.
void Comparison::index_tensors(size_t side) {
  const std::vector<TensorInfo>& tensors = trials_[side]->tensors();
  std::vector<size_t>& numbers = slot_numbers_[side];
  if (numbers.size() == tensors.size()) return;
  const std::vector<bool> wanted = options_.scope.tensors(*trials_[side]);
  for (size_t i = numbers.size(); i < tensors.size(); ++i) {
    const auto [entry, added] = slots_by_name_.try_emplace(tensors[i].name, slots_.size());
    if (added) slots_.push_back({tensors[i].name});
    slots_[entry->second].wanted |= wanted[i];
    numbers.push_back(entry->second);
  }
}

void Comparison::compare_step() {
  for (const size_t side : {0, 1}) {
    check_step(side);
    for (const Record& record : jobs_[side].current().records())
      slot_of(side, record).records[side] = &record;
  }
  Growth growth;
  for (const size_t side : {0, 1}) {
    const StepReader& reader = jobs_[side].current();
    for (const Record& record : reader.records()) {
      Slot& slot = slot_of(side, record);
      if (slot.wanted && slot.records[side] != nullptr) {
        if (slot.records[1 - side] != nullptr) {
          if (is_comparable(slot)) compare(slot, growth);
        } else if (!options_.common && !std::exchange(slot.alone[side], true)) {
          add_missing(side, slot.name, reader.worker(), reader.step(), &record);
        }
      }
      slot.records = {};
    }
  }
  add_growth(growth);
}

void Comparison::check_step(size_t side) {
  if (!diff_.obstacle.empty()) return;
  const StepReader& reader = jobs_[side].current();
  if (reader.step().complete == 0) obstruct(side, describe_cut_step(jobs_[side]));
  for (const Record& record : reader.imported()) {
    const Slot& slot = slot_of(side, record);
    if (!slot.wanted) continue;
    obstruct(side,
             fmt::format("'{}' was imported as statistics, which cannot be compared", slot.name));
  }
}

bool Comparison::is_comparable(const Slot& slot) {
  // A step that was cut short may have only some of a tensor's micro-batches.
  const bool sizes_differ = slot.records[0]->stats.count != slot.records[1]->stats.count;
  for (const size_t side : {0, 1}) {
    if (sizes_differ && jobs_[side].current().step().complete == 0) return false;
    const Record& record = *slot.records[side];
    if (!record.is(Record::sharded)) continue;
    if (side == 0 && jobs_[side].repeats(record)) return false;
    if (!jobs_[side].lacks_shards(record)) continue;
    obstruct(side, describe_lacking_shard(jobs_[side], slot.name));
    return false;
  }
  return true;
}

void Comparison::compare(Slot& slot, Growth& growth) {
  const std::string& worker = jobs_[0].current().worker();
  const auto side_of = [&](size_t side) {
    const Record& record = *slot.records[side];
    const bool merged = record.is(Record::sharded) && jobs_[side].is_merged(record);
    return Side{*trials_[side], jobs_[side].current(), record, merged};
  };
  const Side a = side_of(0);
  const Side b = side_of(1);
  const Distance distance = measure(a, b, options_.tolerance);
  if (!distance.differs && (a.record.is(Record::counts_only) || b.record.is(Record::counts_only))) {
    slot.withheld = true;
    ++diff_.withheld;
    return;
  }
  slot.compared = true;
  ++diff_.compared[distance.basis];
  if (growth.compared++ == 0) growth.step = a.reader.step();
  if (!distance.differs) return;
  if (growth.differing++ == 0 || distance.relative > growth.relative) {
    growth.relative = distance.relative;
    growth.tensor = slot.name;
  }
  const std::tuple place(!is_ranked(worker), growth.step.global_step(), a.record.order);
  if (slot.difference && place_of(*slot.difference) <= place) return;
  slot.difference = difference_of(
      {slot.name, growth.step, a.record.order, describe(a, b, distance)}, worker, distance.basis);
  slot.merged = a.merged;
  if (earliest_ && place_of(*earliest_) <= place) return;
  earliest_ = slot.difference;
  diff_.growth.clear();
  steps_since_ = 0;
}

void Comparison::add_growth(const Growth& growth) {
  if (growth.compared == 0 || !earliest_ || earliest_->worker != jobs_[0].current().worker() ||
      earliest_->step.mode != growth.step.mode) {
    return;
  }
  // The latest step is kept until the next one comes, and then only at a power of two.
  if (steps_since_ > 1 && !std::has_single_bit(steps_since_ - 1)) diff_.growth.pop_back();
  diff_.growth.push_back(growth);
  ++steps_since_;
}

void Comparison::find_lone_steps() {
  const std::array workers{options_.scope.workers(*trials_[0]),
                           options_.scope.workers(*trials_[1])};
  for (const size_t side : {0, 1}) {
    for (const std::string& worker : workers[side]) {
      if (std::ranges::count(workers[1 - side], worker) > 0) {
        find_lone_step(side, worker);
        continue;
      }
      const std::vector<Step> steps = StepReader(*trials_[side], worker).saved_steps();
      add_missing(side, worker, worker, steps.empty() ? Step() : steps.front());
    }
  }
}

/// Notes the worker's first step that has a wanted tensor, and that the other trial lacks.
void Comparison::find_lone_step(size_t side, const std::string& worker) {
  const Scope& scope = options_.scope;
  std::array<std::vector<int64_t>, all_modes.size()> theirs;
  for (const Step& step : StepReader(*trials_[1 - side], worker).saved_steps()) {
    if (scope.has(step)) theirs.at(static_cast<size_t>(step.mode)).push_back(step.mode_step());
  }
  StepReader reader(*trials_[side], worker);
  const auto wanted = [&](const Record& record) { return slot_of(side, record).wanted; };
  for (const Step& step : reader.saved_steps()) {
    if (scope.has(step) &&
        !std::ranges::binary_search(theirs.at(static_cast<size_t>(step.mode)), step.mode_step()) &&
        reader.seek(step.mode_step(), step.mode) && std::ranges::any_of(reader.records(), wanted)) {
      return add_missing(side, "this step", worker, step);
    }
  }
}

void Comparison::obstruct(size_t side, const std::string& why) {
  if (diff_.obstacle.empty())
    diff_.obstacle = fmt::format("in {}, {}", trials_[side]->path().string(), why);
}

void Comparison::add_missing(size_t side, const std::string& what, const std::string& worker,
                             const Step& step, const Record* record) {
  const std::string message =
      fmt::format("{} has {}, and {} does not.", trials_[side]->path().string(), what,
                  trials_[1 - side]->path().string());
  const Difference difference =
      difference_of(record != nullptr ? Finding{what, step, record->order, message}
                                      : Finding{{}, step, 0, message},
                    worker, Basis::missing);
  Difference& known = missing_.try_emplace(difference.message, difference).first->second;
  if (place_of(difference) < place_of(known)) known = difference;
}

Diff Comparison::result() const {
  Diff diff = diff_;
  for (const Slot& slot : slots_) {
    if (slot.difference) diff.differences.push_back(*slot.difference);
  }
  for (const auto& entry : missing_) diff.differences.push_back(entry.second);
  std::ranges::stable_sort(diff.differences, {}, [](const Difference& difference) {
    return std::pair(difference.basis == Basis::missing, place_of(difference));
  });
  for (Difference& difference : diff.differences) {
    if (difference.basis != Basis::missing && slots_[slots_by_name_.at(difference.tensor)].merged)
      difference.worker.clear();
  }
  for (const Trial* trial : trials_) {
    if (diff.obstacle.empty()) diff.obstacle = options_.scope.missing_data(*trial);
  }
  for (const Slot& slot : slots_) {
    if (slot.withheld && !slot.compared && diff.obstacle.empty())
      diff.obstacle = why_unsaved(Statistic::mean, slot.name, Record::counts_only);
  }
  if (diff.compared.empty()) {
    diff.differences.clear();
    if (diff.obstacle.empty())
      diff.obstacle = "the trials have no tensor at the same step on the same worker";
  }
  return diff;
}

}  // namespace tensortap
