#include <tensortap/writer.hpp>

#include <fmt/format.h>

#include <bit>

#include "format/catalog.hpp"
#include "write/attempt_writer.hpp"
#include "write/resume_point.hpp"

namespace tensortap {
namespace {

/// Sums of narrow floats carry float32's precision at best, and their further bits would take a
/// quarter of the disk space. All bits stay where the spread is far below the mean, because merging
/// parts needs them.
void drop_noise_bits(Record& record) {
  Stats& stats = record.stats;
  if (!is_floating(record.dtype) || record.dtype == DType::float64 ||
      stats.abs_deviation * static_cast<double>(stats.count) * 8 <= stats.l1) {
    return;
  }
  constexpr uint64_t unit = uint64_t{1} << (52 - 24);
  for (double* field : {&stats.sum, &stats.l1, &stats.deviation, &stats.abs_deviation}) {
    *field = std::bit_cast<double>((std::bit_cast<uint64_t>(*field) + unit / 2) & ~(unit - 1));
  }
}

}  // namespace

class Writer::State {
 public:
  State(const std::filesystem::path& directory, WriterOptions given) : options_(std::move(given)) {
    auto folder = std::make_unique<AttemptFolder>(directory, options_);
    if (options_.segment_records == 0) options_.segment_records = size_t{1} << 18;
    // Untouched pages cost nothing, whereas growing would double the memory at the last moment.
    tables.records.reserve(options_.segment_records + options_.segment_records / 2);
    hdf5::record_type();  // Starts HDF5 now, so that at exit it outlives a static hook.
    worker_folder = folder->path().parent_path();
    const History history(worker_folder);
    first_counters = history.end();
    tables.catalog =
        catalog_line::header(options_.writers) + catalog_line::rewind(first_counters[Mode::global]);
    if (history.journal_bytes() > 0)
      tables.catalog += catalog_line::follows(history.journal_bytes());
    attempt = std::make_unique<AttemptWriter>(std::move(folder), options_, tables, gaps);
  }

  void write_chunk(const ValueHeader& header, int64_t chunk, EncodedChunk encoded) {
    if (!attempt) start_again();
    if (chunk == 0 && attempt) {
      // Large tensors can keep every flush from finding a moment between two of them.
      if (attempt->between_files()) {
        check_folder();
      } else if (attempt->due()) {
        flush();
      }
    }
    if (attempt)
      attempt->write_chunk(header, definitions.at(header.tensor).info.name, chunk, encoded);
  }

  void append(const StepBatch& batch) {
    const auto is_new = [&] {
      return tables.steps.empty() || tables.steps.back().global_step() != batch.step.global_step();
    };
    if (!first_step_) first_step_ = batch.step;
    last_step_ = batch.step;
    unchecked_ = true;
    if (!attempt) start_again();
    if (!attempt || !attempt->make_room(is_new())) return gaps.lose_records(batch.step);
    const bool again = !is_new();
    if (again) {
      attempt->journal().restate(batch.step);
    } else {
      tables.steps.push_back(batch.step);
      unindexed_row_ = tables.records.size();
      if (!last_step_rows_.empty()) last_step_rows_.clear();
    }
    std::vector<size_t> rows;
    rows.reserve(batch.records.size());
    for (const Record& record : batch.records) rows.push_back(add(record, batch, again));
    for (const auto& [place, measurement] : batch.measurements) add(measurement, rows.at(place));
  }

  bool flush() {
    if (attempt && attempt->busy()) return false;
    may_start_again_ = !attempt;
    if (attempt && (unchecked_ || !attempt->between_files())) check_folder();
    if (attempt) attempt->flush();
    return true;
  }

  void close(const StepCounters& counters) {
    if (attempt) check_folder();
    if (attempt) attempt->close(counters);
  }

  std::filesystem::path worker_folder;
  StepCounters first_counters;
  Tables tables;
  /// A tensor enters the catalog, under a number of the trial's own, with its first record.
  struct Definition {
    TensorInfo info;
    std::optional<uint32_t> stored;
  };
  std::vector<Definition> definitions;
  Gaps gaps;
  /// Null from when the folder is found to be gone until there is a new one.
  std::unique_ptr<AttemptWriter> attempt;

 private:
  /// Stores a record of the last step, and returns its row. If the step has come `again`, the
  /// record may replace an earlier one.
  size_t add(Record record, const StepBatch& batch, bool again) {
    record.step = static_cast<uint32_t>(tables.steps.size() - 1);
    record.shape =
        place_shape(record.tensor, std::span(batch.shapes).subspan(record.shape, record.sizes()));
    if (record.whole != 0 && !record.is_inline()) attempt->link_values(record, batch.step);
    drop_noise_bits(record);
    record.tensor = stored_number(record.tensor);
    record.flags &= ~Record::measured;
    if (const std::optional<size_t> row = again ? earlier_row(record) : std::nullopt) {
      record.flags |= tables.records[*row].flags & Record::measured;
      attempt->journal().restate(*row, record);
      return *row;
    }
    tables.records.push_back(record);
    return tables.records.size() - 1;
  }

  /// The record in `row` must be one that the next frame will hold.
  void add(const Measurement& measurement, size_t row) {
    Record& record = tables.records[row];
    record.flags |= Record::measured;
    tables.measurements.push_back({record.step, record.tensor, record.part, measurement.kind,
                                   static_cast<uint32_t>(tables.payloads.size()),
                                   static_cast<uint32_t>(measurement.values.size())});
    tables.payloads.insert(tables.payloads.end(), measurement.values.begin(),
                           measurement.values.end());
  }

  /// The row of the last step's record with the same tensor and part, if there is one.
  std::optional<size_t> earlier_row(const Record& record) {
    const std::vector<Record>& records = tables.records;
    if (unindexed_row_ > records.size()) {  // A failed write has taken rows back.
      last_step_rows_.clear();
      unindexed_row_ =
          std::ranges::lower_bound(records, record.step, {}, &Record::step) - records.begin();
    }
    for (size_t& row = unindexed_row_; row < records.size(); ++row)
      last_step_rows_[{records[row].tensor, records[row].part}] = row;
    const auto found = last_step_rows_.find({record.tensor, record.part});
    return found == last_step_rows_.end() ? std::nullopt : std::optional(found->second);
  }

  /// An open journal takes writes even once it is deleted, and its path may be another run's now.
  void check_folder() {
    unchecked_ = false;
    if (attempt->folder().in_place()) return;
    gaps.fail(fmt::format("{} was deleted or moved", worker_folder.parent_path().string()));
    for (const std::optional<Step>& step : {first_step_, last_step_}) {
      if (step) gaps.lose_records(*step);
    }
    attempt.reset();
    tables.clear_rows();
  }

  /// Makes the directory anew, unless another run has taken it. There is one try for each flush.
  void start_again() {
    if (!std::exchange(may_start_again_, false)) return;
    options_.resume = false;
    gaps.attempt([&] {
      auto folder = std::make_unique<AttemptFolder>(worker_folder.parent_path(), options_);
      attempt = std::make_unique<AttemptWriter>(std::move(folder), options_, tables, gaps);
    });
  }

  uint32_t stored_number(uint32_t tensor) {
    auto& [info, stored] = definitions.at(tensor);
    if (stored) return *stored;
    tables.catalog += catalog_line::tensor(stored_tensors_, info);
    return stored.emplace(stored_tensors_++);
  }

  /// Where `shape` is in the table. A tensor seldom changes shape, so its last one is tried first.
  uint32_t place_shape(uint32_t tensor, std::span<const int64_t> shape) {
    last_shapes_.resize(std::max<size_t>(last_shapes_.size(), tensor + 1));
    uint32_t& place = last_shapes_[tensor];
    if (place + shape.size() > tables.shapes.size() ||
        !std::equal(shape.begin(), shape.end(), tables.shapes.begin() + place)) {
      place = static_cast<uint32_t>(tables.shapes.size());
      tables.shapes.insert(tables.shapes.end(), shape.begin(), shape.end());
    }
    return place;
  }

  WriterOptions options_;
  std::optional<Step> first_step_;
  std::optional<Step> last_step_;
  /// Whether records have come since `check_folder`.
  bool unchecked_ = false;
  bool may_start_again_ = false;
  uint32_t stored_tensors_ = 0;
  std::vector<uint32_t> last_shapes_;
  /// The last step's rows before `unindexed_row_`, by tensor and part. Most steps never need them.
  std::map<std::pair<uint32_t, uint32_t>, size_t> last_step_rows_;
  size_t unindexed_row_ = 0;
};

Writer::Writer(const std::filesystem::path& directory, WriterOptions options)
    : state_(std::make_unique<State>(directory, std::move(options))) {}

Writer::~Writer() = default;

StepCounters Writer::first_counters() const { return state_->first_counters; }

StepCounters Writer::rewind(int64_t step) {
  const StepCounters counters = History(state_->worker_folder).at_training_step(step);
  state_->tables.catalog += catalog_line::rewind(counters[Mode::global]);
  return counters;
}

void Writer::define(uint32_t number, const TensorInfo& info) {
  state_->definitions.resize(std::max<size_t>(state_->definitions.size(), number + 1));
  state_->definitions[number].info = info;
  if (const std::optional<uint32_t> stored = state_->definitions[number].stored) {
    state_->tables.catalog += catalog_line::tensor(*stored, info);
  }
}

void Writer::describe(const Collection& collection) {
  state_->tables.catalog += catalog_line::collection(collection);
}

void Writer::note(const Note& note) { state_->tables.catalog += catalog_line::note(note); }

void Writer::state(const Fact& fact) { state_->tables.facts += fact_line(fact); }

void Writer::write_chunk(const ValueHeader& header, int64_t chunk, EncodedChunk encoded) {
  state_->write_chunk(header, chunk, encoded);
}

void Writer::write_value(const ValueHeader& header, const TensorView& tensor) {
  const size_t width = size_of(tensor.dtype);
  std::vector<std::byte> buffer(encoded_bound(header.grid.chunk_elements() * width));
  for (int64_t chunk = 0; chunk < header.grid.chunks(); ++chunk) {
    const size_t bytes = fill_chunk(tensor, header.grid, chunk, buffer);
    write_chunk(header, chunk, encode_chunk(buffer, bytes, width));
  }
}

void Writer::append(const StepBatch& batch) { state_->append(batch); }

void Writer::lose_value(const std::string& cause) {
  state_->gaps.fail(cause);
  if (state_->attempt) state_->attempt->lose_values();
}

void Writer::lose(const Step& step, const std::string& cause) {
  state_->gaps.fail(cause);
  state_->gaps.lose_records(step);
}

bool Writer::flush() { return state_->flush(); }

void Writer::flush_if_due() {
  if (!state_->attempt || state_->attempt->due()) state_->flush();
}

std::string Writer::close(const StepCounters& counters) {
  state_->close(counters);
  return failure();
}

std::string Writer::failure() const { return state_->gaps.first_cause(); }

void Writer::discard() {
  if (state_->attempt) state_->attempt->folder().keep(false);
}

}  // namespace tensortap
