#include <tensortap/writer.hpp>

#include <bit>

#include "attempt_folder.hpp"
#include "gaps.hpp"
#include "history.hpp"
#include "journal.hpp"
#include "layout.hpp"
#include "segment.hpp"
#include "value_files.hpp"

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
  State(const std::filesystem::path& directory, WriterOptions given)
      : options(std::move(given)), folder(directory, options) {
    hdf5::record_type();  // Starts HDF5 now, so that at exit it outlives a static hook.
    first_counters = History(folder.path().parent_path()).end();
    tables.catalog =
        catalog_line::header(options.writers) + catalog_line::rewind(first_counters[Mode::global]);
    JournalWriter::create(layout::journal.at(folder.path(), 0), tables);
    folder.publish();
    journal_ = std::make_unique<JournalWriter>(layout::journal.at(folder.path(), 0), tables);
    values = std::make_unique<ValueFiles>(folder.path());
    folder.keep(true);
  }

  void append(const StepBatch& batch) {
    const bool again =
        !tables.steps.empty() && tables.steps.back().global_step() == batch.step.global_step();
    if (!again) {
      if (tables.records.size() >= options.segment_records) start_next_segment();
      tables.steps.push_back(batch.step);
    }
    for (Record record : batch.records) {
      record.step = static_cast<uint32_t>(tables.steps.size() - 1);
      record.shape =
          place_shape(record.tensor, std::span(batch.shapes).subspan(record.shape, record.sizes()));
      if (record.whole != 0 && !record.is_inline()) {
        const std::optional<uint32_t> file = values->take_file_of(record);
        record.whole = file ? 1 : 0;
        record.value_file = file.value_or(0);
        if (!file) gaps.add(batch.step);
      }
      drop_noise_bits(record);
      record.tensor = stored_number(record.tensor);
      tables.records.push_back(record);
    }
  }

  /// Values go first, so that the journal never points to a file that is not there.
  void flush() {
    if (values->busy()) return;
    if (!gaps.attempt([&] { values->publish(); })) lose_values();
    const size_t catalog_size = tables.catalog.size();
    if (gaps.pending()) tables.catalog += catalog_line::note(*gaps.pending());
    if (gaps.attempt([&] { journal_->append(tables); })) return gaps.recorded();
    tables.catalog.resize(catalog_size);
    for (const Record& record : unwritten_records()) gaps.add(tables.steps[record.step]);
    journal_->roll_back(tables);
  }

  void lose_values() {
    const uint32_t file = values->abandon();
    for (Record& record : unwritten_records()) {
      if (record.whole == 0 || record.is_inline() || record.value_file != file) continue;
      record.whole = 0;
      gaps.add(tables.steps[record.step]);
    }
  }

  void close(const StepCounters& counters) {
    flush();
    if (gaps.pending()) flush();
    if (gaps.pending()) return;  // With a gap unrecorded, the attempt must not look finished.
    tables.catalog += catalog_line::closed(counters);
    flush();
    seal_segment(tables, segment_);
  }

  WriterOptions options;
  AttemptFolder folder;
  StepCounters first_counters;
  Tables tables;
  std::unique_ptr<ValueFiles> values;
  /// A tensor enters the catalog, under a number of the trial's own, with its first record.
  struct Definition {
    TensorInfo info;
    std::optional<uint32_t> stored;
  };
  std::vector<Definition> definitions;
  Gaps gaps;

 private:
  std::span<Record> unwritten_records() {
    return std::span(tables.records).subspan(journal_->records());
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

  /// The next journal comes before the stats file, so that an unclosed attempt always ends in one.
  void start_next_segment() {
    flush();
    const Tables empty{tables.catalog, {}, {}, {}};
    const std::filesystem::path next = layout::journal.at(folder.path(), segment_ + 1);
    try {
      journal_->sync();
      JournalWriter::create(next, empty);
      journal_ = std::make_unique<JournalWriter>(next, empty);
    } catch (const std::exception&) {
      return;  // The present journal serves on, and the next step tries again.
    }
    seal_segment(tables, segment_++);
    tables.shapes.clear();
    tables.steps.clear();
    tables.records.clear();
  }

  void seal_segment(const Tables& full, size_t number) const {
    try {
      seal(full, layout::stats.at(folder.path(), number));
      remove(layout::journal.at(folder.path(), number));
    } catch (const std::exception& error) {
      warn(std::string("a journal stays uncompressed, and nothing is lost: ") + error.what());
    }
  }

  std::unique_ptr<JournalWriter> journal_;
  size_t segment_ = 0;
  uint32_t stored_tensors_ = 0;
  std::vector<uint32_t> last_shapes_;
};

Writer::Writer(const std::filesystem::path& directory, WriterOptions options)
    : state_(std::make_unique<State>(directory, std::move(options))) {}

Writer::~Writer() = default;

StepCounters Writer::first_counters() const { return state_->first_counters; }

StepCounters Writer::rewind(int64_t step) {
  const StepCounters counters = History(state_->folder.path().parent_path()).at_training_step(step);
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

void Writer::write_chunk(const ValueHeader& header, int64_t chunk,
                         std::span<const std::byte> encoded) {
  const auto write = [&] {
    state_->values->write_chunk(header, state_->definitions.at(header.tensor).info.name, chunk,
                                encoded);
  };
  // Large tensors can keep every flush from finding a moment between two of them.
  if (chunk == 0 && state_->values->old()) state_->flush();
  if (!state_->gaps.attempt(write)) state_->lose_values();
}

void Writer::write_value(const ValueHeader& header, const TensorView& tensor) {
  const size_t width = size_of(tensor.dtype);
  std::vector<std::byte> buffer(encoded_bound(header.grid.chunk_elements() * width));
  for (int64_t chunk = 0; chunk < header.grid.chunks(); ++chunk) {
    const size_t size = encode_chunk(buffer, fill_chunk(tensor, header.grid, chunk, buffer), width);
    write_chunk(header, chunk, std::span(buffer).first(size));
  }
}

void Writer::append(const StepBatch& batch) { state_->append(batch); }

void Writer::lose_value(const std::string& cause) {
  state_->gaps.attempt([&] { throw Error(cause); });
  state_->lose_values();
}

void Writer::lose(const Step& step, const std::string& cause) {
  state_->gaps.attempt([&] { throw Error(cause); });
  state_->gaps.add(step);
}

void Writer::flush() { state_->flush(); }

void Writer::flush_if_due() {
  if (!state_->values->open() || state_->values->old()) state_->flush();
}

std::string Writer::close(const StepCounters& counters) {
  state_->close(counters);
  return failure();
}

std::string Writer::failure() const { return state_->gaps.first_cause(); }

void Writer::discard() { state_->folder.keep(false); }

}  // namespace tensortap
