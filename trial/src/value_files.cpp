#include "value_files.hpp"

#include "layout.hpp"

namespace tensortap {
namespace {

/// Leaves time to sync the file and still have a step readable within a second.
constexpr std::chrono::milliseconds file_lifetime(700);

}  // namespace

void ValueFiles::write_chunk(const ValueHeader& header, const std::string& tensor, int64_t chunk,
                             std::span<const std::byte> encoded) {
  if (chunk > 0 && !busy_) return;  // The rest of a tensor whose file was abandoned.
  if (!file_) {
    file_.emplace(layout::values.at(folder_, number_));
    opened_ = std::chrono::steady_clock::now();
  }
  if (chunk == 0) {
    file_->begin(layout::dataset(header.global_step, tensor, header.part),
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

bool ValueFiles::old() const {
  return file_ && std::chrono::steady_clock::now() - opened_ >= file_lifetime;
}

void ValueFiles::publish() {
  if (!file_) return;
  file_->publish();
  file_.reset();
  ++number_;
}

uint32_t ValueFiles::abandon() {
  file_.reset();
  busy_ = false;
  std::erase_if(stored_, [&](const auto& entry) { return entry.second == number_; });
  return number_++;
}

}  // namespace tensortap
