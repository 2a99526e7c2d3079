#include <tensortap/trial.hpp>

#include "trial_data.hpp"

namespace tensortap {

struct StepReader::State {
  /// Takes in the rest of the first stretch that has steps after the last one read.
  bool load() {
    worker->require_intact();
    const std::vector<Stretch>& stretches = worker->stretches();
    const auto found = std::ranges::upper_bound(stretches, last_step, {}, [](const Stretch& each) {
      return each.steps().back().global_step();
    });
    if (found == stretches.end()) return false;
    stretch = *found;
    row = stretch.begin +
          (std::ranges::upper_bound(stretch.steps(), last_step, {}, &Step::global_step) -
           stretch.steps().begin());
    loaded = stretch.segment->records_from(row);
    runs.clear();
    for (auto first = loaded.begin(); first != loaded.end();) {
      const auto end =
          std::ranges::upper_bound(first, loaded.end(), first->tensor, {}, &Record::tensor);
      runs.emplace_back(first, end);
      first = end;
    }
    return true;
  }

  void gather() {
    records.clear();
    for (std::span<const Record>& run : runs) {
      while (!run.empty() && run.front().step < row) run = run.subspan(1);
      size_t parts = 0;
      while (parts < run.size() && run[parts].step == row) ++parts;
      if (parts == 0 || run.front().is(Record::reported)) continue;
      records.push_back(merge_parts(run.first(parts)));
      records.back().tensor = stretch.attempt->shared_numbers[run.front().tensor];
    }
    if (!std::ranges::is_sorted(records, {}, &Record::order))
      std::ranges::sort(records, {}, &Record::order);
  }

  std::shared_ptr<TrialData> data;
  WorkerLog* worker;
  Stretch stretch{};
  size_t row = 0;
  int64_t last_step = -1;
  std::vector<Record> loaded{};
  /// What is left of each tensor's loaded records.
  std::vector<std::span<const Record>> runs{};
  Step step{};
  std::vector<Record> records{};
};

StepReader::StepReader(const Trial& trial, const std::string& worker)
    : state_(std::make_unique<State>(State{trial.data_, trial.data_->select(worker).front()})) {}

StepReader::~StepReader() = default;
StepReader::StepReader(StepReader&&) noexcept = default;
StepReader& StepReader::operator=(StepReader&&) noexcept = default;

bool StepReader::next() {
  State& state = *state_;
  if (++state.row >= state.stretch.end && !state.load()) {
    state.loaded = std::vector<Record>();
    return false;
  }
  state.step = state.stretch.segment->steps()[state.row];
  state.last_step = state.step.global_step();
  state.gather();
  return true;
}

const Step& StepReader::step() const { return state_->step; }

std::span<const Record> StepReader::records() const { return state_->records; }

Shape StepReader::shape(const Record& record) const {
  return state_->stretch.segment->shape(record);
}

double StepReader::progress() const {
  const int64_t steps = state_->worker->counters()[Mode::global];
  return steps > 0 ? static_cast<double>(state_->last_step + 1) / static_cast<double>(steps) : 1;
}

}  // namespace tensortap
