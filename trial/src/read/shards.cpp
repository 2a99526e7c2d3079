#include "read/shards.hpp"

#include <fmt/format.h>

#include <cstring>

#include "read/step_cursor.hpp"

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

}  // namespace

ShardPlace::ShardPlace(const Segment& segment, const Record& shard) {
  const Shape shape = segment.shape(shard);
  const Shape whole = segment.shape(shard, 1);
  const Shape offset = segment.shape(shard, 2);
  elements = count_of(shape);
  whole_elements = count_of(whole);
  int64_t place = 0;
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    if (offset[dim] < 0 || shape[dim] > whole[dim] || offset[dim] > whole[dim] - shape[dim]) return;
    if (elements > 0) place = place * whole[dim] + offset[dim];
  }
  start = place;
}

void ShardSum::add(const Record& shard, int64_t shard_elements,
                   std::span<const double> shard_update) {
  const bool withheld =
      shard.is(Record::counts_only) || (merged && merged->is(Record::counts_only));
  merged = merged ? merge_parts(std::array{*merged, shard}) : shard;
  if (withheld) merged->flags |= Record::counts_only;
  elements += shard_elements;
  if (shard_update.empty()) return;
  merge_measurement(MeasurementKind::update_size, update_size, measured_elements, shard_update,
                    shard_elements);
  measured_elements += shard_elements;
}

void ShardSum::assign_to(Record& shard) const {
  if (!merged) return;
  shard.stats = merged->stats;
  shard.requested = merged->requested;
  shard.whole = merged->whole;
  shard.flags |= merged->flags & Record::counts_only;
}

Sample sample_of(const Segment& segment, std::span<const Record> parts) {
  const Record merged = merge_parts(parts);
  Sample sample{segment.steps()[merged.step],
                merged.stats,
                merged.dtype,
                segment.shape(merged),
                parts.size(),
                merged.whole != 0,
                merged.requested,
                merged.is(Record::counts_only)};
  if (!merged.is(Record::reported)) return sample;
  sample.parts = 1;
  sample.imported = segment.measurement(parts, MeasurementKind::imported_statistics);
  return sample;
}

Pieces::Pieces(TrialData& data, uint32_t tensor, int64_t step, Mode mode, const std::string& worker)
    : data_(data), tensor_(tensor), step_(step), mode_(mode) {
  bool ranked = false;
  for (WorkerLog* log : data.select(worker)) {
    if (sharded_ && ranked && !log->ranked()) break;
    // Ranks number their global steps differently if one of them evaluates alone.
    const std::optional<Stretch> stretch =
        sharded_ ? same_step(*log, first().stretch.steps()[0]) : log->find(step, mode);
    if (!stretch) {
      log->require_intact();
      continue;
    }
    const std::span<const Record> records = log->records(*stretch, tensor);
    if (records.empty() || (sharded_ && !records[0].is(Record::sharded))) continue;
    pieces_.push_back({*stretch, {records.begin(), records.end()}});
    sharded_ = worker.empty() && records[0].is(Record::sharded);
    if (!sharded_) return;
    ranked = log->ranked();
  }
  if (pieces_.empty()) {
    data.find(step, mode, worker);  // Throws if the step itself is what is lacking.
    unavailable("was not saved");
  }
  keep_one_of_each_shard();
}

void Pieces::keep_one_of_each_shard() {
  const Piece model = first();
  const Shape whole = model.whole_shape();
  std::map<Shape, Piece> by_offset;  // Replicas hold the same shard.
  int64_t held = 0;
  for (const Piece& piece : pieces_) {
    const ShardPlace place(*piece.stretch.segment, piece.parts[0]);
    if (!place.start || piece.whole_shape() != whole || piece.parts.size() != model.parts.size() ||
        piece.parts[0].dtype != model.parts[0].dtype) {
      unavailable("has shards that do not fit together");
    }
    const int64_t count = place.elements;
    if (count == 0 || !by_offset.emplace(piece.offset(), piece).second) continue;
    if (count > count_of(whole) - held) unavailable("has shards that overlap");
    held += count;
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
  throw TensorUnavailableForStep(fmt::format("'{}' at {} {}",
                                             printable(data_.tensors.infos[tensor_].name),
                                             describe_step(step_, mode_), why));
}

void Pieces::pick(std::optional<size_t> part) {
  if (!part) return;
  if (*part >= first().parts.size()) {
    unavailable(fmt::format("has {} part(s), so there is no part {}", first().parts.size(), *part));
  }
  for (Piece& piece : pieces_) piece.parts = {piece.parts[*part]};
}

ShardSum Pieces::sum(bool measured) const {
  ShardSum sum;
  for (const Piece& piece : pieces_) {
    sum.add(merge_parts(piece.parts), count_of(piece.shape()),
            measured ? piece.stretch.segment->measurement(piece.parts, MeasurementKind::update_size)
                     : std::vector<double>());
  }
  return sum;
}

Sample Pieces::sample() const {
  if (!sharded_) return sample_of(*first().stretch.segment, first().parts);
  Record record = first().parts[0];
  sum(false).assign_to(record);
  Sample sample = sample_of(*first().stretch.segment, {&record, 1});
  sample.shape = first().whole_shape();
  sample.parts = first().parts.size();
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
    for (const auto& [stretch, parts] : pieces_)
      read_pieces.push_back(stretch.attempt->elements(*stretch.segment, parts[part], data_.files));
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

}  // namespace tensortap
