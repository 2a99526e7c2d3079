#include "format/journal.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <cstring>
#include <utility>

#include <tensortap/error.hpp>

#include "format/file_names.hpp"

namespace tensortap {
namespace {

/// Visits the tables that a frame holds, in their order. A journal's first frame has no side
/// tables, as in formats 1 and 2, so that any release can read the version from it.
void for_each_table(Tables& tables, bool side_tables, const auto& visit) {
  visit(tables.catalog, &Tables::Sizes::catalog);
  visit(tables.shapes, &Tables::Sizes::shapes);
  if (side_tables) {
    visit(tables.payloads, &Tables::Sizes::payloads);
    visit(tables.facts, &Tables::Sizes::facts);
    visit(tables.measurements, &Tables::Sizes::measurements);
  }
  visit(tables.steps, &Tables::Sizes::steps);
  visit(tables.records, &Tables::Sizes::records);
}

/// The size in bytes of each table's rows, a checksum of the body, and a checksum of all those.
/// Thanks to the last, a damaged size is not mistaken for a frame that was cut short.
struct FrameHeader {
  explicit FrameHeader(bool side_tables) : words(side_tables ? 9 : 6) {}

  size_t bytes() const { return std::span(words).size_bytes(); }
  uint64_t& body_checksum() { return words[words.size() - 2]; }
  uint64_t expected_checksum() const {
    return XXH3_64bits(words.data(), bytes() - sizeof(uint64_t));
  }

  std::vector<uint64_t> words;
};

/// No real frame ends in so many zero bytes.
constexpr size_t least_zeros = 32;

/// Whether the file has only zeros from `least_zeros` before `end` on. After a power cut, that is
/// how some file systems show what they had yet to write.
bool never_written(const File& file, size_t end) {
  std::vector<std::byte> block;
  for (size_t at = end - least_zeros, size = file.size(); at < size; at += block.size()) {
    block.resize(std::min(size - at, size_t{1} << 16));
    if (!file.read(at, block) || std::ranges::count(block, std::byte{0}) != std::ssize(block))
      return false;
  }
  return true;
}

}  // namespace

size_t JournalWriter::create(const std::filesystem::path& path, const std::string& catalog) {
  const std::filesystem::path unfinished = file_names::unfinished(path);
  File(unfinished, O_WRONLY | O_CREAT).truncate(0);
  Tables tables;
  JournalWriter journal(unfinished, tables);
  tables.catalog = catalog;
  journal.append();
  journal.sync();
  rename_and_sync(unfinished, path);
  return journal.bytes();
}

JournalWriter::JournalWriter(const std::filesystem::path& path, Tables& tables)
    : file_(path, O_WRONLY), tables_(tables), end_(file_.size()), written_{tables.catalog.size()} {}

void JournalWriter::restate(const Step& step) {
  if (!step_before_ && tables_.steps.size() == written_.steps) step_before_ = tables_.steps.back();
  tables_.steps.back() = step;
}

void JournalWriter::restate(size_t row, const Record& record) {
  if (row < written_.records) records_before_.try_emplace(row, tables_.records[row]);
  tables_.records[row] = record;
}

void JournalWriter::append() {
  FrameHeader header(end_ > 0);
  std::vector<std::byte> frame(header.bytes());
  const auto add = [&](auto rows) {
    frame.insert(frame.end(), std::as_bytes(rows).begin(), std::as_bytes(rows).end());
  };
  Tables::Sizes first_rows = written_;
  first_rows.steps = tables_.steps.size() - unwritten_steps().size();
  auto word = header.words.begin();
  for_each_table(tables_, end_ > 0, [&](const auto& table, auto size) {
    const size_t start = frame.size();
    if (size == &Tables::Sizes::records) {
      for (const auto& entry : records_before_) add(std::span(&tables_.records[entry.first], 1));
    }
    add(std::span(table).subspan(first_rows.*size));
    *word++ = frame.size() - start;
  });
  if (frame.size() == header.bytes()) return;
  header.body_checksum() = XXH3_64bits(&frame[header.bytes()], frame.size() - header.bytes());
  header.words.back() = header.expected_checksum();
  std::memcpy(frame.data(), header.words.data(), header.bytes());
  try {
    if (std::exchange(ragged_, true)) file_.truncate(end_);
    file_.write(end_, frame);
  } catch (const Error&) {
    file_.truncate(end_);
    throw;
  }
  ragged_ = false;
  end_ += frame.size();
  written_ = tables_.sizes();
  step_before_.reset();
  records_before_.clear();
}

void JournalWriter::for_each_unwritten(const std::function<void(Record&)>& visit) const {
  for (const auto& entry : records_before_) visit(tables_.records[entry.first]);
  for (Record& record : std::span(tables_.records).subspan(written_.records)) visit(record);
}

std::span<const Step> JournalWriter::unwritten_steps() const {
  return std::span(tables_.steps).subspan(written_.steps - (step_before_ ? 1 : 0));
}

void JournalWriter::sync() const {
  if (ragged_) file_.truncate(end_);
  file_.sync();
}

void JournalWriter::roll_back() {
  Tables::Sizes kept = written_;
  kept.catalog = tables_.catalog.size();
  kept.facts = tables_.facts.size();
  tables_.shrink_to(kept);
  if (step_before_) tables_.steps.back() = *step_before_;
  for (const auto& [row, record] : records_before_) tables_.records[row] = record;
  step_before_.reset();
  records_before_.clear();
}

bool read_frame(const File& file, size_t& offset, int version, Tables& tables) {
  const auto corrupt = [&](size_t end) {
    if (never_written(file, end)) return false;
    throw Error(fmt::format("the frame at byte {} is corrupt", offset));
  };
  const bool side_tables = offset > 0 && version >= 3;
  const size_t file_size = file.size();
  FrameHeader header(side_tables);
  if (!file.read(offset, std::as_writable_bytes(std::span(header.words)))) return false;
  const size_t start = offset + header.bytes();
  size_t size = 0;
  bool whole_rows = true;
  auto word = header.words.begin();
  for_each_table(tables, side_tables, [&](const auto& table, auto /*size*/) {
    whole_rows &= *word % sizeof(table[0]) == 0;
    size += std::min<size_t>(*word++, file_size);
  });
  if (header.words.back() != header.expected_checksum() || !whole_rows)
    return corrupt(std::min(start + least_zeros, file_size));
  if (start + size > file_size) return false;
  std::vector<std::byte> body(size);
  if (!file.read(start, body)) return false;
  if (header.body_checksum() != XXH3_64bits(body.data(), size)) return corrupt(start + size);

  auto next = body.begin();
  word = header.words.begin();
  for_each_table(tables, side_tables, [&](auto& table, auto /*size*/) {
    const auto bytes = static_cast<ptrdiff_t>(*word++);
    table.resize(table.size() + bytes / sizeof(table[0]));
    std::copy_n(next, bytes, std::as_writable_bytes(std::span(table)).end() - bytes);
    next += bytes;
  });
  offset = start + size;
  return true;
}

}  // namespace tensortap
