#include "write/earlier_attempt.hpp"

#include <ranges>
#include <set>

#include "format/file_names.hpp"
#include "format/journal.hpp"
#include "store/folder.hpp"
#include "write/stats_file.hpp"

namespace tensortap {
namespace {

/// A shorter journal costs a reader about as much as the attempt's catalog does.
constexpr size_t least_bytes_to_seal = size_t{256} << 10;

}  // namespace

EarlierAttempt::EarlierAttempt(const std::filesystem::path& worker_folder, size_t number)
    : folder_(file_names::attempt.at(worker_folder, number)), number_(number) {
  if (!is_plain_folder(folder_)) return;
  // Journals come first: its own rank may be turning one into a stats file at this moment.
  std::set<size_t> numbers;
  for (const file_names::Numbered& kind : {file_names::journal, file_names::stats}) {
    for (const size_t found : kind.list(folder_)) numbers.insert(found);
  }
  segments_.assign(numbers.rbegin(), numbers.rend());
  for (const size_t found : segments_) {
    read_segment(found, catalog, [&](const Segment& segment) {
      if (found == segments_.front()) journal_bytes = segment.journal_bytes();
      if (!segment.steps().empty()) last_step = segment.steps().back();
    });
    if (last_step) break;
  }
}

std::optional<EarlierAttempt> EarlierAttempt::last(const std::filesystem::path& worker_folder,
                                                   size_t before) {
  if (!is_plain_folder(worker_folder)) return std::nullopt;
  const std::vector<size_t> numbers = file_names::attempt.list(worker_folder);
  for (const size_t number : numbers | std::views::reverse) {
    if (number >= before) continue;
    EarlierAttempt attempt(worker_folder, number);
    if (attempt.catalog.version > 0) return attempt;
  }
  return std::nullopt;
}

void EarlierAttempt::read_segment(size_t number, Catalog& into,
                                  const std::function<void(Segment&)>& use) const {
  hdf5::OpenFiles files(folder_.parent_path().parent_path());
  MeasurementCache cache;
  Segment segment(folder_, number, files, cache);
  segment.refresh(into);
  use(segment);
}

bool EarlierAttempt::visit_steps_backwards(const std::function<bool(const Step&)>& visit) const {
  Catalog known = catalog;
  bool go_on = true;
  for (const size_t number : segments_) {
    read_segment(number, known, [&](const Segment& segment) {
      go_on = std::ranges::all_of(segment.steps() | std::views::reverse, visit);
    });
    if (!go_on) break;
  }
  return go_on;
}

void EarlierAttempt::seal_journals() {
  if (segments_.empty()) return;
  for (const size_t number : file_names::journal.list(folder_)) {
    // The catalog says how long an `unsealed` journal must be, and sealing would lose that check.
    const bool is_last = number == segments_.front();
    if (catalog.unsealed_bytes.contains(number) || (is_last && journal_bytes < least_bytes_to_seal))
      continue;
    read_segment(number, catalog, [&](Segment& segment) {
      if (segment.journal_bytes() >= least_bytes_to_seal && segment.damage().empty() &&
          !segment.steps().empty()) {
        seal(std::move(segment).take_tables(), number);
      }
    });
  }
}

void EarlierAttempt::seal(const Tables& tables, size_t number) {
  try {
    if (number == segments_.front() && !catalog.closed) {
      // An attempt that was not closed always ends in a journal.
      journal_bytes =
          JournalWriter::create(file_names::journal.at(folder_, number + 1), tables.catalog);
      segments_.insert(segments_.begin(), number + 1);
    }
    write_stats_file(tables, file_names::stats.at(folder_, number));
    try_remove(file_names::journal.at(folder_, number));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the journal serves on.
  }
}

}  // namespace tensortap
