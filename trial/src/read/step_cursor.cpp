#include "read/step_cursor.hpp"

namespace tensortap {
namespace {

void prefetch_record(const Record& record) {
  constexpr size_t cache_line = 64;
  const auto bytes = std::as_bytes(std::span(&record, 1));
  for (size_t at = 0; at < bytes.size(); at += cache_line) __builtin_prefetch(&bytes[at]);
}

/// Whether `stretch` ends in a step that its worker will save again, and that can wait for that.
bool ends_in_open_step(WorkerLog& worker, const Stretch& stretch) {
  const Step& step = stretch.steps().back();
  if (step.complete != 0 || worker.state() != TrialState::running ||
      stretch.attempt != &worker.attempts().rbegin()->second ||
      step.global_step() + 1 < worker.counters()[Mode::global]) {
    return false;
  }
  const std::vector<uint32_t>& numbers = stretch.attempt->shared_numbers;
  for (size_t own = 0; own < numbers.size(); ++own) {
    if (stretch.attempt->catalog.tensors[own].role != Role::loss) continue;
    const auto parts = worker.records(stretch.only(stretch.end - 1), numbers[own]);
    if (!std::ranges::all_of(parts, &Stats::all_finite, &Record::stats)) return false;
  }
  return true;
}

}  // namespace

std::optional<Stretch> steps_after(WorkerLog& worker, int64_t last) {
  worker.require_intact();
  const std::vector<Stretch>& stretches = worker.stretches();
  const auto found = std::ranges::upper_bound(
      stretches, last, {}, [](const Stretch& each) { return each.steps().back().global_step(); });
  if (found == stretches.end()) return std::nullopt;
  Stretch rest = *found;
  const std::span<const Step> steps = rest.steps();
  rest.begin += std::ranges::upper_bound(steps, last, {}, &Step::global_step) - steps.begin();
  if (ends_in_open_step(worker, rest)) --rest.end;
  return rest.begin < rest.end ? std::optional(rest) : std::nullopt;
}

std::optional<Stretch> same_step(const WorkerLog& worker, const Step& step) {
  worker.require_intact();
  const std::optional<Stretch> found = worker.find(step.mode_step(), step.mode);
  return found && found->steps()[0].mode == step.mode ? found : std::nullopt;
}

bool StepCursor::move_to(WorkerLog& worker, const Stretch& stretch) {
  const size_t row = stretch.begin;
  const bool loads = stretch.segment != segment_ || row < row_ || row >= loaded_end_;
  if (loads) load(*stretch.segment, row);
  if (worker_ != nullptr && worker_ != &worker) worker_->forget_measurements();
  worker_ = &worker;
  row_ = row;
  step_ = segment_->steps()[row];
  gather(*stretch.attempt);
  return loads;
}

void StepCursor::prefetch(const Stretch& stretch) {
  if (stretch.segment != segment_ && stretch.segment->sealed()) ahead_->start(*stretch.segment);
}

void StepCursor::let_go() {
  current_ = std::make_unique<RecordLoader>();
  ahead_ = std::make_unique<RecordLoader>();
  from_journal_ = std::vector<Record>();
  loaded_end_ = 0;
  measured_.clear();
}

void StepCursor::load(const Segment& segment, size_t row) {
  loaded_end_ = 0;
  from_journal_ = std::vector<Record>();
  std::span<const Record> all;
  if (segment.sealed()) {
    if (ahead_->has(segment)) std::swap(current_, ahead_);
    current_->start(segment);
    all = current_->finish();
  } else {
    let_go();
    all = from_journal_ = segment.records_from(row);
  }
  runs_.clear();
  for (auto first = all.begin(); first != all.end();) {
    const auto end = std::ranges::upper_bound(first, all.end(), first->tensor, {}, &Record::tensor);
    runs_.emplace_back(std::ranges::lower_bound(first, end, row, {}, &Record::step), end);
    first = end;
  }
  segment_ = &segment;
  // An open step is loaded again when its turn comes, since it may have been saved again.
  const bool may_change = !segment.sealed() && segment.steps().back().complete == 0;
  loaded_end_ = segment.steps().size() - (may_change ? 1 : 0);
}

void StepCursor::gather(const Attempt& attempt) {
  records_.clear();
  imported_.clear();
  measured_.clear();
  measurements_.clear();
  for (std::span<const Record>& run : runs_) {
    while (!run.empty() && run.front().step < row_) run = run.subspan(1);
    size_t parts = 0;
    while (parts < run.size() && run[parts].step == row_) ++parts;
    if (parts == 0) continue;
    // There are too many runs for the processor to follow by itself.
    if (parts + 1 < run.size()) prefetch_record(run[parts + 1]);
    Record& record = (run.front().is(Record::reported) ? imported_ : records_).emplace_back(run[0]);
    if (parts > 1) record = merge_parts(run.first(parts));
    record.tensor = attempt.shared_numbers[record.tensor];
    if (record.is(Record::measured)) measured_.emplace_back(record.tensor, run.first(parts));
  }
  std::ranges::sort(measured_, {}, [](const auto& entry) { return entry.first; });
  if (std::ranges::is_sorted(records_, {}, &Record::order)) return;
  std::ranges::sort(records_, {}, &Record::order);
  // The next step most likely has the same order.
  std::ranges::stable_sort(runs_, {}, [](auto run) { return run.empty() ? 0 : run.front().order; });
}

std::span<const double> StepCursor::measurement(const Record& record, MeasurementKind kind) {
  if (!record.is(Record::measured)) return {};
  const auto [values, added] = measurements_.try_emplace({record.tensor, kind});
  if (!added) return values->second;
  const auto parts = std::ranges::lower_bound(measured_, record.tensor, {},
                                              [](const auto& entry) { return entry.first; });
  if (parts != measured_.end() && parts->first == record.tensor)
    values->second = segment_->measurement(parts->second, kind);
  return values->second;
}

void StepCursor::replace_measurement(Record& record, MeasurementKind kind,
                                     std::vector<double> values) {
  if (values.empty() && !record.is(Record::measured)) return;
  record.flags |= Record::measured;
  measurements_[{record.tensor, kind}] = std::move(values);
}

}  // namespace tensortap
