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

struct FrameHeader {
  TableBytes bytes;
  uint64_t body_checksum;
  /// With a checksum of its own, a damaged size is not mistaken for a frame cut short.
  uint64_t checksum;

  uint64_t expected_checksum() const { return XXH3_64bits(this, offsetof(FrameHeader, checksum)); }
};

void for_each_table(auto& tables, const auto& visit) {
  visit(0, tables.catalog);
  visit(1, tables.shapes);
  visit(2, tables.steps);
  visit(3, tables.records);
}

/// Whether the file has only zeros from just before `end`, where a corrupt frame ends. After a
/// power cut, that is how some file systems show what they had yet to write. No real frame ends so.
bool never_written(const File& file, size_t end) {
  constexpr size_t least_zeros = 32;
  std::vector<std::byte> block;
  for (size_t at = end - least_zeros, size = file.size(); at < size; at += block.size()) {
    block.resize(std::min(size - at, size_t{1} << 16));
    if (!file.read(at, block) || std::ranges::count(block, std::byte{0}) != std::ssize(block))
      return false;
  }
  return true;
}

}  // namespace

void JournalWriter::create(const std::filesystem::path& path, const Tables& tables) {
  const std::filesystem::path unfinished = layout::unfinished(path);
  File(unfinished, O_WRONLY | O_CREAT).truncate(0);
  JournalWriter journal(unfinished, {});
  journal.append(tables);
  journal.sync();
  rename_and_sync(unfinished, path);
}

JournalWriter::JournalWriter(const std::filesystem::path& path, const Tables& tables)
    : file_(path, O_WRONLY), end_(file_.size()) {
  for_each_table(tables, [&](size_t index, const auto& table) {
    written_[index] = std::span(table).size_bytes();
  });
}

void JournalWriter::append(const Tables& tables) {
  FrameHeader header{};
  std::vector<std::byte> frame(sizeof(header));
  for_each_table(tables, [&](size_t index, const auto& table) {
    const auto gained = std::as_bytes(std::span(table)).subspan(written_[index]);
    header.bytes[index] = gained.size();
    frame.insert(frame.end(), gained.begin(), gained.end());
  });
  if (frame.size() == sizeof(header)) return;
  header.body_checksum = XXH3_64bits(&frame[sizeof(header)], frame.size() - sizeof(header));
  header.checksum = header.expected_checksum();
  std::memcpy(frame.data(), &header, sizeof(header));
  try {
    if (std::exchange(ragged_, true)) file_.truncate(end_);
    file_.write(end_, frame);
  } catch (const Error&) {
    file_.truncate(end_);
    throw;
  }
  ragged_ = false;
  end_ += frame.size();
  for (size_t index = 0; index < written_.size(); ++index) written_[index] += header.bytes[index];
}

void JournalWriter::sync() const {
  if (ragged_) file_.truncate(end_);
  file_.sync();
}

void JournalWriter::roll_back(Tables& tables) const {
  tables.shrink_to({tables.catalog.size(), written_[1] / sizeof(int64_t), steps(), records()});
}

bool read_frame(const File& file, size_t& offset, Tables& tables) {
  const auto corrupt = [&](size_t end) {
    if (never_written(file, end)) return false;
    throw Error(fmt::format("the frame at byte {} is corrupt", offset));
  };
  const size_t file_size = file.size();
  FrameHeader header{};
  if (!file.read(offset, std::as_writable_bytes(std::span(&header, 1)))) return false;
  const size_t start = offset + sizeof(header);
  size_t size = 0;
  bool whole_rows = true;
  for_each_table(tables, [&](size_t index, const auto& table) {
    whole_rows &= header.bytes[index] % sizeof(table[0]) == 0;
    size += std::min<size_t>(header.bytes[index], file_size);
  });
  if (header.checksum != header.expected_checksum() || !whole_rows) return corrupt(start);
  if (start + size > file_size) return false;
  std::vector<std::byte> body(size);
  if (!file.read(start, body)) return false;
  if (header.body_checksum != XXH3_64bits(body.data(), size)) return corrupt(start + size);

  auto next = body.begin();
  for_each_table(tables, [&](size_t index, auto& table) {
    const auto bytes = static_cast<ptrdiff_t>(header.bytes[index]);
    table.resize(table.size() + bytes / sizeof(table[0]));
    std::copy_n(next, bytes, std::as_writable_bytes(std::span(table)).end() - bytes);
    next += bytes;
  });
  offset = start + size;
  return true;
}

}  // namespace tensortap
