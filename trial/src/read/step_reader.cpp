#include <tensortap/trial.hpp>

#include "read/record_loader.hpp"
#include "read/trial_data.hpp"

namespace tensortap {
namespace {

void prefetch(const Record& record) {
  constexpr size_t cache_line = 64;
  const auto bytes = std::as_bytes(std::span(&record, 1));
  for (size_t at = 0; at < bytes.size(); at += cache_line) __builtin_prefetch(&bytes[at]);
}

}  // namespace

struct StepReader::State {
  /// Takes in the rest of the first stretch that has steps after the last one read.
  bool load() {
    worker->require_intact();
    const std::vector<Stretch>& stretches = worker->stretches();
    const auto found = std::ranges::upper_bound(stretches, last_step, {}, [](const Stretch& each) {
      return each.steps().back().global_step();
    });
    if (found == stretches.end()) return false;
    const size_t first_row = found->begin + (std::ranges::upper_bound(found->steps(), last_step, {},
                                                                      &Step::global_step) -
                                             found->steps().begin());
    split_by_tensor(records_of(*found->segment, first_row));
    const size_t end = found->end - (holds_back_last_step(*found) ? 1 : 0);
    if (first_row >= end) return false;
    stretch = *found;
    stretch.end = end;
    row = first_row;
    if (const auto next = std::next(found); next != stretches.end() && next->segment->sealed())
      ahead->start(*next->segment);
    return true;
  }

  /// Whether `loaded` ends in a step that its worker will save again, and that can wait for that.
  bool holds_back_last_step(const Stretch& loaded) const {
    if (loaded.steps().back().complete != 0 || worker->state() != TrialState::running ||
        loaded.attempt != &worker->attempts().rbegin()->second ||
        loaded.steps().back().global_step() + 1 < worker->counters()[Mode::global]) {
      return false;
    }
    const auto is_broken_loss = [&](const Record& record) {
      return record.step + 1 == loaded.end && !record.stats.all_finite() &&
             loaded.attempt->catalog.tensors[record.tensor].role == Role::loss;
    };
    return std::ranges::none_of(runs,
                                [&](auto run) { return std::ranges::any_of(run, is_broken_loss); });
  }

  std::span<const Record> records_of(const Segment& segment, size_t first_row) {
    std::swap(current, ahead);
    if (!segment.sealed()) {
      let_go();
      return from_journal = segment.records_from(first_row);
    }
    current->start(segment);
    return current->finish();
  }

  void let_go() {
    current = std::make_unique<RecordLoader>();
    ahead = std::make_unique<RecordLoader>();
    from_journal = std::vector<Record>();
  }

  void split_by_tensor(std::span<const Record> all) {
    runs.clear();
    for (auto first = all.begin(); first != all.end();) {
      const auto end =
          std::ranges::upper_bound(first, all.end(), first->tensor, {}, &Record::tensor);
      runs.emplace_back(first, end);
      first = end;
    }
  }

  void gather() {
    records.clear();
    measured.clear();
    measurements.clear();
    for (std::span<const Record>& run : runs) {
      while (!run.empty() && run.front().step < row) run = run.subspan(1);
      size_t parts = 0;
      while (parts < run.size() && run[parts].step == row) ++parts;
      if (parts == 0 || run.front().is(Record::reported)) continue;
      // There are too many runs for the processor to follow by itself.
      if (parts + 1 < run.size()) prefetch(run[parts + 1]);
      Record& record = records.emplace_back(run.front());
      if (parts > 1) record = merge_parts(run.first(parts));
      record.tensor = stretch.attempt->shared_numbers[record.tensor];
      if (record.is(Record::measured)) measured[record.tensor] = run.first(parts);
    }
    if (std::ranges::is_sorted(records, {}, &Record::order)) return;
    std::ranges::sort(records, {}, &Record::order);
    // The next step most likely has the same order.
    std::ranges::stable_sort(runs, {},
                             [](auto run) { return run.empty() ? 0 : run.front().order; });
  }

  std::shared_ptr<TrialData> data;
  WorkerLog* worker;
  Stretch stretch{};
  size_t row = 0;
  int64_t last_step = -1;
  std::unique_ptr<RecordLoader> current = std::make_unique<RecordLoader>();
  std::unique_ptr<RecordLoader> ahead = std::make_unique<RecordLoader>();
  std::vector<Record> from_journal{};
  /// What is left of each tensor's loaded records.
  std::vector<std::span<const Record>> runs{};
  Step step{};
  std::vector<Record> records{};
  /// The parts of each tensor that has measurements at this step, and those that were asked for.
  std::map<uint32_t, std::span<const Record>> measured{};
  std::map<std::pair<uint32_t, MeasurementKind>, std::vector<double>> measurements{};
};

StepReader::StepReader(const Trial& trial, const std::string& worker)
    : state_(std::make_unique<State>(State{trial.data_, trial.data_->select(worker).front()})) {}

StepReader::~StepReader() = default;
StepReader::StepReader(StepReader&&) noexcept = default;
StepReader& StepReader::operator=(StepReader&&) noexcept = default;

bool StepReader::next() {
  State& state = *state_;
  if (++state.row >= state.stretch.end && !state.load()) {
    state.let_go();
    return false;
  }
  state.step = state.stretch.segment->steps()[state.row];
  state.last_step = state.step.global_step();
  state.gather();
  return true;
}

const std::string& StepReader::worker() const { return state_->worker->name(); }

const Step& StepReader::step() const { return state_->step; }

std::span<const Record> StepReader::records() const { return state_->records; }

Shape StepReader::shape(const Record& record) const {
  return state_->stretch.segment->shape(record);
}

std::span<const double> StepReader::measurement(const Record& record, MeasurementKind kind) const {
  if (!record.is(Record::measured)) return {};
  const auto parts = state_->measured.find(record.tensor);
  if (parts == state_->measured.end()) return {};
  std::vector<double>& values = state_->measurements[{record.tensor, kind}];
  if (values.empty()) values = state_->stretch.segment->measurement(parts->second, kind);
  return values;
}

double StepReader::progress() const {
  const int64_t steps = state_->worker->counters()[Mode::global];
  return steps > 0 ? static_cast<double>(state_->last_step + 1) / static_cast<double>(steps) : 1;
}

}  // namespace tensortap
