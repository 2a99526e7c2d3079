#include "read/record_loader.hpp"

namespace tensortap {

void RecordLoader::start(const Segment& segment) {
  if (segment_ == &segment) return;
  decoding_ = {};  // Waits for the thread, which reads all the rest.
  segment_ = &segment;
  failure_ = nullptr;
  try {
    segment.read_encoded(encoded_);
    const size_t rows = encoded_.chunks() * encoded_.chunk_rows;
    if (rows > records_.capacity()) {
      records_ = std::vector<Record>();
      records_.reserve(rows + rows / 16);  // Files differ a little in length.
    }
    records_.resize(rows);
    next_chunk_ = 0;
    if (encoded_.chunks() > 1) decoding_ = std::async(std::launch::async, [this] { decode(); });
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

void RecordLoader::decode() {
  for (size_t chunk = 0; (chunk = next_chunk_++) < encoded_.chunks();) {
    const size_t first = chunk * encoded_.chunk_rows;
    const std::span<Record> rows = std::span(records_).subspan(first, encoded_.chunk_rows);
    decode_chunk(encoded_.chunk(chunk), sizeof(Record), std::as_writable_bytes(rows));
    segment_->check_sealed(rows.first(std::min(rows.size(), encoded_.rows - first)), first);
  }
}

std::span<const Record> RecordLoader::finish() {
  try {
    if (failure_) std::rethrow_exception(failure_);
    reading(segment_->path(), [&] {
      decode();
      if (decoding_.valid()) decoding_.get();
    });
  } catch (const std::exception&) {
    decoding_ = {};
    segment_ = nullptr;
    throw;
  }
  return std::span(records_).first(encoded_.rows);
}

}  // namespace tensortap
