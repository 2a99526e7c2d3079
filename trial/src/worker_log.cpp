#include "worker_log.hpp"

#include <fcntl.h>

#include <ranges>

#include "file.hpp"
#include "layout.hpp"

namespace tensortap {
namespace {

/// About 80 MB.
constexpr size_t most_records_remembered = size_t{1} << 19;
/// Past this many, an attempt is not read further. It keeps a stray high number from taking for
/// ever.
constexpr size_t most_damaged_files = 1000;

}  // namespace

uint32_t TensorTable::add(const TensorInfo& info) {
  const auto [entry, added] = numbers.try_emplace(info.name, infos.size());
  if (added) infos.push_back(info);
  infos[entry->second].amend(info);
  return entry->second;
}

WorkerLog::WorkerLog(std::filesystem::path folder, TensorTable& tensors, hdf5::OpenFiles& files,
                     StepRange range)
    : folder_(std::move(folder)), tensors_(&tensors), files_(&files), range_(range) {}

void WorkerLog::refresh() {
  // The lock comes first: a writer that is gone by then has nothing more to write.
  const std::filesystem::path lock = layout::lock(folder_);
  const bool live = is_regular_file(lock) && File(lock, O_RDONLY).locked_by_another();
  damage_.clear();
  for (const size_t count = layout::attempt.count(folder_); attempts_.size() < count;) {
    const std::filesystem::path folder = layout::attempt.at(folder_, attempts_.size());
    attempts_.emplace_back().folder = folder;
    if (!exists(folder)) break;
  }
  for (Attempt& attempt : attempts_) refresh(attempt);
  line_up();
  const bool closed = !attempts_.empty() && attempts_.back().catalog.closed;
  state_ = live ? TrialState::running : TrialState::interrupted;
  if (closed) state_ = TrialState::finished;
}

void WorkerLog::refresh(Attempt& attempt) {
  const bool settled = attempt.catalog.closed && attempt.segments.back().sealed();
  if (settled && attempt.intact) return;
  // Counting before reading means that every journal but the last is complete when it is read.
  const size_t listed =
      std::max(layout::journal.count(attempt.folder), layout::stats.count(attempt.folder));
  attempt.intact = true;
  for (size_t number = 0, failures = 0; failures < most_damaged_files; ++number) {
    if (number == attempt.segments.size())
      attempt.segments.emplace_back(attempt.folder, number, *files_);
    Segment& segment = attempt.segments[number];
    try {
      segment.refresh(attempt.catalog);
    } catch (const DamagedTrial& error) {
      if (damage_.empty()) damage_ = error.what();
      attempt.intact = false;
      ++failures;
    }
    // Only closing seals a segment without starting the next.
    if (number + 1 >= listed && (attempt.catalog.closed || !segment.sealed())) break;
  }
  attempt.shared_numbers.resize(attempt.catalog.tensors.size());
  for (const uint32_t own : std::exchange(attempt.catalog.changed_tensors, {})) {
    attempt.shared_numbers[own] = tensors_->add(attempt.catalog.tensors[own]);
    attempt.own_numbers[attempt.shared_numbers[own]] = own;
  }
}

void WorkerLog::line_up() {
  stretches_.clear();
  notes_.clear();
  std::optional<StepCounters> last;
  int64_t end = range_.end;
  for (Attempt& attempt : attempts_ | std::views::reverse) {
    if (!last) last = attempt.catalog.closed;
    for (Segment& segment : attempt.segments | std::views::reverse) {
      const std::vector<Step>& steps = segment.steps();
      if (!last && !steps.empty()) last = steps.back().counters.after(steps.back().mode);
      const auto row = [&](int64_t step) -> size_t {
        return std::ranges::lower_bound(steps, step, {}, &Step::global_step) - steps.begin();
      };
      if (row(range_.begin) < row(end))
        stretches_.push_back({&attempt, &segment, row(range_.begin), row(end)});
    }
    for (const Note& note : attempt.catalog.notes | std::views::reverse) {
      if (note.counters[Mode::global] < end) notes_.emplace_back(note).worker = name();
    }
    end = std::min(end, attempt.catalog.hides_from);
  }
  std::ranges::reverse(stretches_);
  std::ranges::reverse(notes_);
  counters_ = last.value_or(StepCounters());
}

void WorkerLog::require_intact() const {
  if (!damage_.empty()) throw DamagedTrial(damage_);
}

std::optional<Stretch> WorkerLog::find(int64_t step, Mode mode) const {
  // A mode's counter moves on after each of its steps, so its step n is the last row that shows n.
  const auto counter = [&](const Step& row) { return row.counters[mode]; };
  const auto stretch = std::ranges::upper_bound(
      stretches_, step, {}, [&](const Stretch& each) { return counter(each.steps().front()); });
  if (stretch == stretches_.begin()) return std::nullopt;
  const std::span<const Step> steps = std::prev(stretch)->steps();
  const auto row = std::prev(std::ranges::upper_bound(steps.subspan(1), step, {}, counter));
  if (counter(*row) != step || !row->in(mode)) return std::nullopt;
  return std::prev(stretch)->only(std::prev(stretch)->begin + (row - steps.begin()));
}

std::span<const Record> WorkerLog::records(const Stretch& stretch, uint32_t tensor) {
  const auto own = stretch.attempt->own_numbers.find(tensor);
  if (own == stretch.attempt->own_numbers.end()) return {};
  if (remembered_ > most_records_remembered) {
    for (const Stretch& each : stretches_) each.segment->forget();
    remembered_ = 0;
  }
  const size_t before = stretch.segment->remembered();
  const std::span<const Record> all = stretch.segment->records(own->second);
  remembered_ += stretch.segment->remembered() - before;
  const auto first = std::ranges::lower_bound(all, stretch.begin, {}, &Record::step);
  return {first, std::ranges::lower_bound(first, all.end(), stretch.end, {}, &Record::step)};
}

Record merge_parts(std::span<const Record> parts) {
  Record merged = parts.front();
  for (const Record& part : parts.subspan(1)) {
    if (merged.stats.all_finite() && !part.stats.all_finite()) merged.order = part.order;
    merged.stats.merge(part.stats);
    merged.requested |= part.requested;
    merged.whole &= part.whole;
  }
  return merged;
}

}  // namespace tensortap
