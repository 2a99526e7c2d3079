#include "read/attempt.hpp"

#include <ranges>

#include "format/file_names.hpp"
#include "store/file.hpp"

namespace tensortap {

uint32_t TensorTable::add(const TensorInfo& info) {
  const auto [entry, added] = numbers.try_emplace(info.name, infos.size());
  if (added) infos.push_back(info);
  infos[entry->second].amend(info);
  return entry->second;
}

std::optional<StepCounters> final_counters(const Catalog& attempt,
                                           const std::optional<Step>& last_step) {
  if (attempt.closed) return attempt.closed;
  return last_step ? last_step->counters.after(last_step->mode) : attempt.first_counters;
}

double last_active(const Catalog& attempt, const std::optional<Step>& last_step) {
  return std::max(attempt.job.started, last_step ? last_step->start_time + last_step->seconds : 0);
}

void Attempt::refresh(TensorTable& tensors, hdf5::OpenFiles& files, bool last) {
  if (settled_) return;
  refuse_link(folder);
  // The folder gains a values file a second, so it is listed only once.
  if (segments.empty()) {
    segments.try_emplace(0, folder, 0, files, *cache_);
    for (const file_names::Numbered& kind : {file_names::journal, file_names::stats}) {
      for (const size_t number : kind.list(folder))
        segments.try_emplace(number, folder, number, files, *cache_);
    }
  }
  refresh_segments(files);
  find_damage();
  settled_ = damage_.empty() && (!last || (catalog.closed && first_open_ == segments.size()));
  shared_numbers.resize(catalog.tensors.size());
  for (const uint32_t own : std::exchange(catalog.changed_tensors, {})) {
    shared_numbers[own] = tensors.add(catalog.tensors[own]);
    own_numbers[shared_numbers[own]] = own;
  }
}

void Attempt::refresh_segments(hdf5::OpenFiles& files) {
  for (auto entry = segments.lower_bound(first_open_); entry != segments.end(); ++entry) {
    Segment& segment = entry->second;
    const size_t next = entry->first + 1;
    const auto add_next = [&] { segments.try_emplace(next, folder, next, files, *cache_); };
    // Looking before reading means that every journal but the last is complete when it is read.
    if (!segments.contains(next) && (is_there(file_names::journal.at(folder, next)) ||
                                     is_there(file_names::stats.at(folder, next)))) {
      add_next();
    }
    const bool last = std::next(entry) == segments.end();
    segment.refresh(catalog);
    // Only closing seals a segment without starting the next.
    if (last ? segment.sealed() && !catalog.closed : segment.damage().empty()) add_next();
    if (segment.sealed() && first_open_ + 1 == next) first_open_ = next;
  }
}

void Attempt::find_damage() {
  damage_.clear();
  for (auto& [number, segment] :
       std::ranges::subrange(segments.lower_bound(first_open_), segments.end())) {
    if (catalog.unsealed_bytes.contains(number))
      segment.require_journal_bytes(catalog.unsealed_bytes.at(number));
    if (damage_.empty()) damage_ = segment.damage();
  }
}

void Attempt::check_end(const Attempt& next) {
  if (!damage_.empty()) return;
  Segment& last = segments.rbegin()->second;
  last.require_journal_bytes(next.catalog.earlier_journal_bytes);
  damage_ = last.damage();
}

std::optional<Step> Attempt::last_step() const {
  for (const auto& entry : segments | std::views::reverse) {
    if (!entry.second.steps().empty()) return entry.second.steps().back();
  }
  return std::nullopt;
}

Array Attempt::elements(const Segment& segment, const Record& record,
                        hdf5::OpenFiles& files) const {
  const size_t width = size_of(record.dtype);
  Array array{record.dtype, segment.shape(record), {}};
  if (record.is_inline()) {
    const auto bits =
        std::as_bytes(std::span(&record.element, 1)).first(record.stats.count * width);
    array.bytes.assign(bits.begin(), bits.end());
    return array;
  }
  const std::filesystem::path path = file_names::values.at(folder, record.value_file);
  reading(path, [&] {
    const std::string name = file_names::dataset(segment.steps()[record.step].global_step(),
                                                 catalog.tensors[record.tensor].name, record.part);
    const hdf5::Dataset dataset(files.open(path), name, width);
    if (dataset.shape() != (array.shape.empty() ? Shape{1} : array.shape))
      throw Error("a dataset has the wrong shape");
    dataset.require_stored();
    array.bytes.resize(dataset.count() * width);
    dataset.read(0, array.bytes);
  });
  return array;
}

}  // namespace tensortap
