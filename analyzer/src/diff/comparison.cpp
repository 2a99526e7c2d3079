#include "comparison.hpp"

#include <fmt/format.h>

#include <bit>
#include <utility>

#include <tensortap/hook_config.hpp>

#include "distance.hpp"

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
    : trials_{&first, &second}, options_(options) {}

/// A running trial gains tensors.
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

void Comparison::add(const std::string& worker, const std::array<const StepReader*, 2>& pair) {
  const auto for_each_slot = [&](size_t side, const auto& visit) {
    if (pair[side] == nullptr) return;
    for (const Record& record : pair[side]->records()) {
      Slot& slot = slots_[slot_numbers_[side][record.tensor]];
      if (slot.wanted) visit(slot, record);
    }
  };
  for (const size_t side : {0, 1}) index_tensors(side);
  for (const size_t side : {0, 1})
    for_each_slot(side, [&](Slot& slot, const Record& record) { slot.records[side] = &record; });
  Growth growth;
  for (const size_t side : {0, 1}) {
    bool lone_step = false;
    for_each_slot(side, [&](Slot& slot, const Record& record) {
      if (slot.records[side] == nullptr) return;
      if (pair[1 - side] == nullptr) {
        lone_step = true;
      } else if (slot.records[1 - side] != nullptr) {
        compare(slot, worker, pair, growth);
      } else if (!std::exchange(slot.alone[side], true)) {
        add_missing(side, slot.name, worker, pair[side]->step(), &record);
      }
      slot.records = {};
    });
    if (lone_step) add_missing(side, "this step", worker, pair[side]->step());
  }
  add_growth(worker, growth);
}

void Comparison::compare(Slot& slot, const std::string& worker,
                         const std::array<const StepReader*, 2>& pair, Growth& growth) {
  const Side a{*trials_[0], worker, *pair[0], *slot.records[0]};
  const Side b{*trials_[1], worker, *pair[1], *slot.records[1]};
  const Distance distance = measure(a, b, options_.tolerance);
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
  if (earliest_ && place_of(*earliest_) <= place) return;
  earliest_ = slot.difference;
  diff_.growth.clear();
  steps_since_ = 0;
}

void Comparison::add_growth(const std::string& worker, const Growth& growth) {
  if (growth.compared == 0 || !earliest_ || earliest_->worker != worker ||
      earliest_->step.mode != growth.step.mode) {
    return;
  }
  // The latest step is kept until the next one comes, and then only at a power of two.
  if (steps_since_ > 1 && !std::has_single_bit(steps_since_ - 1)) diff_.growth.pop_back();
  diff_.growth.push_back(growth);
  ++steps_since_;
}

void Comparison::add_missing(size_t side, const std::string& what, const std::string& worker,
                             const Step& step, const Record* record) {
  if (options_.common) return;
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
  for (const Trial* trial : trials_) {
    if (diff.obstacle.empty()) diff.obstacle = options_.scope.first_gap(*trial);
  }
  if (diff.compared.empty()) {
    diff.differences.clear();
    diff.obstacle = "the trials have no tensor at the same step on the same worker";
  }
  return diff;
}

}  // namespace tensortap
