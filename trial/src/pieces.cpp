#include "pieces.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "layout.hpp"

namespace tensortap {
namespace {

int64_t count_of(const Shape& shape) { return TensorView{.shape = shape}.count(); }

/// Copies `piece` into the tensor of shape `whole` at `out`, starting at the coordinates `offset`.
void place(const Array& piece, const Shape& offset, const Shape& whole, std::byte* out) {
  const size_t width = size_of(piece.dtype);
  const size_t row_bytes = (piece.shape.empty() ? 1 : piece.shape.back()) * width;
  for (size_t from = 0; from < piece.bytes.size(); from += row_bytes) {
    auto rest = static_cast<int64_t>(from / width);
    int64_t to = 0;
    int64_t stride = 1;
    for (size_t dim = whole.size(); dim-- > 0; rest /= piece.shape[dim], stride *= whole[dim]) {
      to += (offset[dim] + rest % piece.shape[dim]) * stride;
    }
    std::memcpy(out + to * width, &piece.bytes[from], row_bytes);
  }
}

bool lies_inside(const Piece& piece, const Shape& whole) {
  const Shape shape = piece.shape();
  const Shape offset = piece.offset();
  if (piece.whole_shape() != whole) return false;
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    if (offset[dim] < 0 || shape[dim] < 0 || shape[dim] > whole[dim] ||
        offset[dim] > whole[dim] - shape[dim])
      return false;
  }
  return true;
}

}  // namespace

Sample sample_of(const Segment& segment, std::span<const Record> parts) {
  const Record merged = merge_parts(parts);
  Sample sample{segment.steps()[merged.step],
                merged.stats,
                merged.dtype,
                segment.shape(merged),
                parts.size(),
                merged.whole != 0,
                merged.requested};
  if (!merged.is(Record::reported)) return sample;
  sample.parts = 1;
  for (const Record& part : parts) {
    const int number = std::min(std::countr_zero(part.requested), statistic_count - 1);
    sample.reported[static_cast<Statistic>(number)] = std::bit_cast<double>(part.element);
  }
  return sample;
}

Pieces::Pieces(TrialData& data, uint32_t tensor, int64_t step, Mode mode, const std::string& worker)
    : data_(data), tensor_(tensor), step_(step), mode_(mode) {
  for (const Place& place : data.find(step, mode, worker)) {
    const std::span<const Record> records = place.worker->records(place.stretch, tensor);
    if (records.empty() || (sharded_ && !records[0].is(Record::sharded))) continue;
    pieces_.push_back({place.stretch, {records.begin(), records.end()}});
    sharded_ = worker.empty() && records[0].is(Record::sharded);
    if (!sharded_) return;
  }
  data.select_intact(worker);
  if (pieces_.empty()) unavailable("was not saved");
  keep_one_of_each_shard();
}

void Pieces::keep_one_of_each_shard() {
  const Piece model = first();
  const Shape whole = model.whole_shape();
  std::map<Shape, Piece> by_offset;  // Replicas hold the same shard.
  int64_t held = 0;
  for (const Piece& piece : pieces_) {
    if (!lies_inside(piece, whole) || piece.parts.size() != model.parts.size() ||
        piece.parts[0].dtype != model.parts[0].dtype) {
      unavailable("has shards that do not fit together");
    }
    if (count_of(piece.shape()) > 0 && by_offset.emplace(piece.offset(), piece).second)
      held += count_of(piece.shape());
  }
  if (held != count_of(whole)) {
    unavailable(fmt::format("lacks a shard: the workers that saved it hold {} of its {} elements",
                            held, count_of(whole)));
  }
  if (by_offset.empty()) return;
  pieces_.clear();
  for (auto& entry : by_offset) pieces_.push_back(std::move(entry.second));
}

void Pieces::unavailable(std::string_view why) const {
  throw TensorUnavailableForStep(fmt::format("'{}' at {} {}", data_.tensors.infos[tensor_].name,
                                             describe_step(step_, mode_), why));
}

void Pieces::pick(std::optional<size_t> part) {
  if (!part) return;
  if (*part >= first().parts.size()) {
    unavailable(fmt::format("has {} part(s), so there is no part {}", first().parts.size(), *part));
  }
  for (Piece& piece : pieces_) piece.parts = {piece.parts[*part]};
}

Sample Pieces::sample() const {
  Sample sample = sample_of(*first().stretch.segment, first().parts);
  if (sharded_) sample.shape = first().whole_shape();
  for (const Piece& piece : std::span(pieces_).subspan(1)) {
    const Record merged = merge_parts(piece.parts);
    sample.stats.merge(merged.stats);
    sample.whole &= merged.whole != 0;
  }
  return sample;
}

Shape Pieces::shape() const {
  Shape shape = sharded_ ? first().whole_shape() : first().shape();
  const std::vector<Record>& parts = first().parts;
  if (parts[0].is(Record::reported)) {
    if (shape.empty()) unavailable("was imported without its shape");
    return shape;
  }
  for (const Piece& piece : pieces_) {
    for (const Record& record : piece.parts) {
      if (record.dtype != parts[0].dtype || piece.stretch.segment->shape(record) != piece.shape()) {
        unavailable(fmt::format("has {} parts that differ in shape or type; pick one with part=",
                                parts.size()));
      }
    }
  }
  if (parts.size() > 1) shape.insert(shape.begin(), std::ssize(parts));
  return shape;
}

Array Pieces::value() const {
  if (!sample().whole)
    unavailable("has statistics but no elements; use reduction_value, or save it whole");
  Array array{first().parts[0].dtype, shape(), {}};
  for (size_t part = 0; part < first().parts.size(); ++part) {
    std::vector<Array> read_pieces;
    read_pieces.reserve(pieces_.size());
    for (const Piece& piece : pieces_) read_pieces.push_back(read(piece, piece.parts[part]));
    if (!sharded_ && first().parts.size() == 1) return std::move(read_pieces[0]);

    const Shape whole = sharded_ ? first().whole_shape() : first().shape();
    const size_t start = array.bytes.size();
    array.bytes.resize(start + count_of(whole) * size_of(array.dtype));
    for (size_t i = 0; i < pieces_.size(); ++i) {
      place(read_pieces[i], sharded_ ? pieces_[i].offset() : Shape(whole.size()), whole,
            array.bytes.data() + start);
    }
  }
  return array;
}

Array Pieces::read(const Piece& piece, const Record& record) const {
  const size_t width = size_of(record.dtype);
  Array array{record.dtype, piece.stretch.segment->shape(record), {}};
  const std::filesystem::path& folder = piece.stretch.attempt->folder;
  if (record.is_inline()) {
    const bool empty = std::ranges::count(array.shape, 0) > 0;
    if (empty != (record.stats.count == 0) ||
        (!empty && array.shape != Shape(array.shape.size(), 1))) {
      throw DamagedTrial(fmt::format("{} is damaged: a shape is malformed", folder.string()));
    }
    const auto bits = std::as_bytes(std::span(&record.element, 1)).first(empty ? 0 : width);
    array.bytes.assign(bits.begin(), bits.end());
    return array;
  }
  const std::filesystem::path path = layout::values.at(folder, record.value_file);
  reading(path, [&] {
    const std::string name = layout::dataset(piece.stretch.steps()[0].global_step(),
                                             data_.tensors.infos[tensor_].name, record.part);
    const hdf5::Dataset dataset(data_.files.open(path), name, width);
    if (dataset.shape() != (array.shape.empty() ? Shape{1} : array.shape))
      throw Error("a dataset has the wrong shape");
    array.bytes.resize(dataset.count() * width);
    dataset.read(0, array.bytes);
  });
  return array;
}

}  // namespace tensortap
