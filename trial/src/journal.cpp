#include "journal.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <cstring>

#include <tensortap/error.hpp>

#include "layout.hpp"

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

}  // namespace

void JournalWriter::create(const std::filesystem::path& path, const Tables& tables) {
  const std::filesystem::path unfinished = layout::unfinished(path);
  File(unfinished, O_WRONLY | O_CREAT).truncate(0);
  JournalWriter(unfinished, {}).append(tables);
  sync_and_rename(unfinished, path);
}

JournalWriter::JournalWriter(const std::filesystem::path& path, const Tables& tables)
    : file_(path, O_WRONLY), end_(file_.size()) {
  for_each_table(tables, [&](size_t index, const auto& table) {
    written_[index] = std::span(table).size_bytes();
  });
}

void JournalWriter::append(const Tables& tables) {
  FrameHeader header{};
  frame_.resize(sizeof(header));
  for_each_table(tables, [&](size_t index, const auto& table) {
    const auto gained = std::as_bytes(std::span(table)).subspan(written_[index]);
    header.bytes[index] = gained.size();
    frame_.insert(frame_.end(), gained.begin(), gained.end());
  });
  if (frame_.size() == sizeof(header)) return;
  header.body_checksum = XXH3_64bits(&frame_[sizeof(header)], frame_.size() - sizeof(header));
  header.checksum = header.expected_checksum();
  std::memcpy(frame_.data(), &header, sizeof(header));
  try {
    file_.write(end_, frame_);
  } catch (const Error&) {
    file_.truncate(end_);
    throw;
  }
  end_ += frame_.size();
  for (size_t index = 0; index < written_.size(); ++index) written_[index] += header.bytes[index];
}

void JournalWriter::roll_back(Tables& tables) const {
  tables.steps.resize(written_[2] / sizeof(Step));
  tables.records.resize(records());
}

void read_journal(const File& file, size_t& offset, Tables& tables) {
  const auto damaged = [&] {
    return Error(fmt::format("the frame at byte {} is corrupt", offset));
  };
  const size_t file_size = file.size();
  FrameHeader header{};
  std::vector<std::byte> body;
  while (file.read(offset, std::as_writable_bytes(std::span(&header, 1)))) {
    if (header.checksum != header.expected_checksum()) throw damaged();
    size_t size = 0;
    for_each_table(tables, [&](size_t index, const auto& table) {
      if (header.bytes[index] % sizeof(table[0]) != 0) throw damaged();
      size += std::min<size_t>(header.bytes[index], file_size);
    });
    if (offset + sizeof(header) + size > file_size) return;
    body.resize(size);
    if (!file.read(offset + sizeof(header), body)) return;
    if (header.body_checksum != XXH3_64bits(body.data(), body.size())) throw damaged();

    auto next = body.begin();
    for_each_table(tables, [&](size_t index, auto& table) {
      const auto bytes = static_cast<ptrdiff_t>(header.bytes[index]);
      table.resize(table.size() + bytes / sizeof(table[0]));
      std::copy_n(next, bytes, std::as_writable_bytes(std::span(table)).end() - bytes);
      next += bytes;
    });
    offset += sizeof(header) + size;
  }
}

}  // namespace tensortap
