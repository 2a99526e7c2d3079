#include "write/segment_writer.hpp"

#include <utility>

#include "format/catalog.hpp"
#include "format/file_names.hpp"
#include "store/folder.hpp"
#include "write/stats_file.hpp"

namespace tensortap {

SegmentWriter::SegmentWriter(std::filesystem::path folder, Tables& tables)
    : folder_(std::move(folder)),
      tables_(tables),
      journal_(std::make_unique<JournalWriter>(file_names::journal.at(folder_, 0), tables)) {}

void SegmentWriter::start_next() {
  // The next journal comes before the stats file, so that an unclosed attempt always ends in one.
  const std::filesystem::path path = file_names::journal.at(folder_, number_ + 1);
  journal_->sync();
  JournalWriter::create(path, tables_.catalog);
  auto next = std::make_unique<JournalWriter>(path, tables_);
  std::string waiting_facts = journal_->unwritten_facts();
  tables_.facts.resize(tables_.facts.size() - waiting_facts.size());
  seal(*std::exchange(journal_, std::move(next)), number_);
  ++number_;
  tables_.clear_rows();
  tables_.facts = std::move(waiting_facts);
}

void SegmentWriter::seal(const JournalWriter& journal, size_t number) {
  try {
    finished_bytes_ += write_stats_file(tables_, file_names::stats.at(folder_, number));
    if (!try_remove(file_names::journal.at(folder_, number))) finished_bytes_ += journal.bytes();
  } catch (const std::exception&) {
    finished_bytes_ += journal.bytes();  // It stays uncompressed, and nothing is lost.
    tables_.catalog += catalog_line::unsealed(number, journal.bytes());
  }
}

}  // namespace tensortap
