#include "write/value_files.hpp"

#include "format/file_names.hpp"

namespace tensortap {
namespace {

/// Counted from the last flush, this leaves time to sync the file and still have every step
/// readable within a second.
constexpr std::chrono::milliseconds file_lifetime(700);
/// After a slow flush or a seal, a file has at least this long, so that files do not multiply.
constexpr std::chrono::milliseconds least_lifetime(250);

}  // namespace

void ValueFiles::forget(const ValueHeader& header) {
  end_tensor();
  stored_.erase({header.tensor, header.part});
}

void ValueFiles::write_chunk(const ValueHeader& header, const std::string& tensor, int64_t chunk,
                             EncodedChunk encoded) {
  if (chunk > 0 && !busy_) return;  // The rest of a tensor that was refused or lost.
  if (!file_) {
    file_.emplace(file_names::values.at(folder_, number_));
    due_ = std::max(due_, Clock::now() + least_lifetime);
  }
  if (chunk == 0) {
    file_->begin(file_names::dataset(header.global_step, tensor, header.part),
                 hdf5::element_type(header.dtype), header.grid);
    if (is_floating(header.dtype) && size_of(header.dtype) == 1)
      file_->label("dtype", to_string(header.dtype));
  }
  file_->write_chunk(header.grid, chunk, encoded);
  busy_ = chunk + 1 < header.grid.chunks();
  if (!busy_) stored_[{header.tensor, header.part}] = number_;
}

std::optional<uint32_t> ValueFiles::take_file_of(const Record& record) {
  const auto entry = stored_.extract({record.tensor, record.part});
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

bool ValueFiles::old() const { return file_ && Clock::now() >= due_; }

void ValueFiles::publish() {
  due_ = Clock::now() + file_lifetime;
  if (!file_) return;
  file_->publish();
  published_bytes_ += file_->bytes();
  file_.reset();
  ++number_;
}

std::optional<uint32_t> ValueFiles::abandon() {
  end_tensor();
  if (!file_) return std::nullopt;
  file_.reset();
  std::erase_if(stored_, [&](const auto& entry) { return entry.second == number_; });
  return number_++;
}

}  // namespace tensortap
