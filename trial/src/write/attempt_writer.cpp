#include "write/attempt_writer.hpp"

#include "format/catalog.hpp"
#include "format/file_names.hpp"

namespace tensortap {
namespace {

/// What HDF5 spends on a small dataset and its share of the file, rounded up.
constexpr size_t dataset_overhead = 4096;

/// How full the tables are, in records.
size_t fullness(const Tables& tables) {
  const size_t side_bytes = tables.facts.size() + std::span(tables.payloads).size_bytes() +
                            std::span(tables.measurements).size_bytes();
  return std::max({tables.records.size(), tables.steps.size(), side_bytes / sizeof(Record)});
}

const std::filesystem::path& published(AttemptFolder& folder, const Tables& tables) {
  JournalWriter::create(layout::journal.at(folder.path(), 0), tables.catalog);
  folder.publish();
  return folder.path();
}

}  // namespace

AttemptWriter::AttemptWriter(std::unique_ptr<AttemptFolder> folder, const WriterOptions& options,
                             Tables& tables, Gaps& gaps)
    : folder_(std::move(folder)),
      segment_rows_(options.segment_records),
      tables_(tables),
      gaps_(gaps),
      budget_(folder_->path().parent_path(), options.max_bytes),
      segments_(published(*folder_, tables), tables),
      values_(folder_->path()) {
  folder_->keep(true);
}

void AttemptWriter::write_chunk(const ValueHeader& header, const std::string& tensor, int64_t chunk,
                                EncodedChunk encoded) {
  if (chunk == 0) {
    values_.forget(header);
    std::string refusal =
        budget_.refusal(header.grid.elements() * size_of(header.dtype) + dataset_overhead,
                        segments_.bytes() + values_.bytes());
    if (!refusal.empty()) return gaps_.fail(std::move(refusal));
  }
  if (!gaps_.attempt([&] { values_.write_chunk(header, tensor, chunk, encoded); })) lose_values();
}

void AttemptWriter::lose_values() {
  const std::optional<uint32_t> file = values_.abandon();
  if (!file) return;
  journal().for_each_unwritten([&](Record& record) {
    if (record.whole == 0 || record.is_inline() || record.value_file != file) return;
    record.whole = 0;
    gaps_.lose_values(tables_.steps[record.step]);
  });
}

bool AttemptWriter::make_room(bool new_step) {
  values_.end_tensor();
  const auto rows = [&] { return fullness(tables_); };
  if (!new_step || (rows() < segment_rows_ && !(journal_failed_ && rows() > 0))) return true;
  if (stuck_.empty() && folder_->in_place()) {
    flush();
    try {
      segments_.start_next();
      journal_failed_ = false;
    } catch (const std::exception& error) {
      stuck_ = error.what();
    }
  }
  if (stuck_.empty() || rows() < segment_rows_ + segment_rows_ / 2) return true;
  gaps_.fail(stuck_);
  return false;
}

void AttemptWriter::link_values(Record& record, const Step& step) {
  const std::optional<uint32_t> file = values_.take_file_of(record);
  record.whole = file ? 1 : 0;
  record.value_file = file.value_or(0);
  if (!file) gaps_.lose_values(step);
}

void AttemptWriter::flush() {
  stuck_.clear();
  budget_.expire();
  // Values go first, so that the journal never points to a file that is not there.
  const bool has_values = values_.open();
  if (!gaps_.attempt([&] { values_.publish(); })) {
    lose_values();
  } else if (has_values && !budget_.refusing()) {
    gaps_.end_loss_of_values();
  }
  write_journal();
}

bool AttemptWriter::write_journal() {
  const size_t catalog_size = tables_.catalog.size();
  tables_.catalog += gaps_.lines();
  journal_failed_ = !gaps_.attempt([&] { journal().append(); });
  if (!journal_failed_) {
    gaps_.recorded();
    return true;
  }
  tables_.catalog.resize(catalog_size);
  for (const Step& step : journal().unwritten_steps()) gaps_.lose_records(step);
  journal().roll_back();
  return false;
}

void AttemptWriter::close(const StepCounters& counters) {
  values_.end_tensor();
  flush();
  folder_->free_spare_room();
  gaps_.end_loss_of_values();
  // With a gap unrecorded, the attempt must not look finished.
  if (!write_journal() && !(gaps_.attempt([&] { segments_.start_next(); }) && write_journal()))
    return;
  tables_.catalog += catalog_line::closed(counters);
  write_journal();
  segments_.finish();
}

}  // namespace tensortap
