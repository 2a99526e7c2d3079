#include "write/attempt_writer.hpp"

#include <utility>

#include "format/catalog.hpp"
#include "format/file_names.hpp"

namespace tensortap {
namespace {

/// What HDF5 spends on a small dataset and its share of the file, rounded up.
constexpr size_t dataset_overhead = 4096;

/// A stats file has about 10 KB of overhead, so sealing a smaller journal wins little.
constexpr size_t least_bytes_to_seal_early = size_t{64} << 10;

/// How full the tables are, in records.
size_t fullness(const Tables& tables) {
  const size_t side_bytes = tables.facts.size() + std::span(tables.payloads).size_bytes() +
                            std::span(tables.measurements).size_bytes();
  return std::max({tables.records.size(), tables.steps.size(), side_bytes / sizeof(Record)});
}

const std::filesystem::path& published(AttemptFolder& folder, const Tables& tables) {
  JournalWriter::create(file_names::journal.at(folder.path(), 0), tables.catalog);
  folder.publish();
  return folder.path();
}

}  // namespace

AttemptWriter::AttemptWriter(std::unique_ptr<AttemptFolder> folder, size_t max_bytes,
                             Tables& tables, LostSteps& lost)
    : folder_(std::move(folder)),
      tables_(tables),
      lost_(lost),
      budget_(folder_->path().parent_path(), max_bytes),
      segments_(published(*folder_, tables), tables),
      values_(folder_->path()) {
  folder_->keep(true);
}

void AttemptWriter::write_chunk(const ValueHeader& header, const std::string& tensor, int64_t chunk,
                                EncodedChunk encoded) {
  if (chunk == 0) {
    values_.forget(header);
    std::string refusal = budget_.refusal(
        header.grid.elements() * size_of(header.dtype) + dataset_overhead, written());
    if (!refusal.empty()) return lost_.fail(std::move(refusal));
  }
  if (!lost_.attempt([&] { values_.write_chunk(header, tensor, chunk, encoded); })) lose_values();
}

void AttemptWriter::lose_values() {
  const std::optional<uint32_t> file = values_.abandon();
  if (!file) return;
  journal().for_each_unwritten([&](Record& record) {
    if (record.whole == 0 || record.is_inline() || record.value_file != file) return;
    record.whole = 0;
    lost_.lose_values(tables_.steps[record.step]);
  });
}

Written AttemptWriter::written() {
  return {values_.bytes(), segments_.finished_bytes(),
          journal().bytes() + journal().unwritten_bytes()};
}

bool AttemptWriter::make_room(bool new_step, size_t segment_rows) {
  values_.end_tensor();
  const auto rows = [&] { return fullness(tables_); };
  // A journal is several times the size of its stats file, so sealing it early wins room.
  const auto crowds_the_disk = [&] {
    const Written now = written();
    return now.journal > least_bytes_to_seal_early + 2 * tables_.catalog.size() &&
           std::cmp_greater(now.journal, budget_.room(now));
  };
  if (!new_step || rows() == 0 || (rows() < segment_rows && !journal_failed_ && !crowds_the_disk()))
    return true;
  if (stuck_.empty() && folder_->in_place()) {
    flush();
    try {
      segments_.start_next();
      journal_failed_ = false;
    } catch (const std::exception& error) {
      stuck_ = error.what();
    }
  }
  if (stuck_.empty() || rows() < segment_rows + segment_rows / 2) return true;
  lost_.fail(stuck_);
  return false;
}

void AttemptWriter::link_values(Record& record, const Step& step) {
  const std::optional<uint32_t> file = values_.take_file_of(record);
  record.whole = file ? 1 : 0;
  record.value_file = file.value_or(0);
  if (!file) lost_.lose_values(step);
}

void AttemptWriter::flush() {
  stuck_.clear();
  budget_.expire();
  // Values go first, so that the journal never points to a file that is not there.
  const bool has_values = values_.open();
  if (!lost_.attempt([&] { values_.publish(); })) {
    lose_values();
  } else if (has_values && !budget_.refusing()) {
    lost_.end(LostSteps::Lasting::elements);
  }
  write_journal();
}

bool AttemptWriter::write_journal() {
  const size_t catalog_size = tables_.catalog.size();
  tables_.catalog += lost_.lines();
  journal_failed_ = !lost_.attempt([&] { journal().append(); });
  if (!journal_failed_) {
    lost_.recorded();
    return true;
  }
  tables_.catalog.resize(catalog_size);
  for (const Step& step : journal().unwritten_steps()) lost_.lose_records(step);
  journal().roll_back();
  return false;
}

void AttemptWriter::close(const StepCounters& counters) {
  values_.end_tensor();
  flush();
  folder_->free_spare_room();
  using enum LostSteps::Lasting;
  for (const LostSteps::Lasting what : {elements, statistics, losses}) lost_.end(what);
  // With a gap unrecorded, the attempt must not look finished.
  if (!write_journal() && !(lost_.attempt([&] { segments_.start_next(); }) && write_journal()))
    return;
  tables_.catalog += catalog_line::closed(counters);
  write_journal();
  segments_.finish();
}

}  // namespace tensortap
