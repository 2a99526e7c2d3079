#include <tensortap/writer.hpp>

#include <fmt/format.h>

#include "format/catalog.hpp"
#include "store/folder.hpp"
#include "write/resume_point.hpp"
#include "write/table_builder.hpp"
#include "write/thinning.hpp"

namespace tensortap {

class Writer::State {
 public:
  State(const std::filesystem::path& directory, WriterOptions given) : options_(std::move(given)) {
    const NoFileSizeSignal no_signal;  // The training thread makes the Writer.
    check_available(directory, options_);
    auto folder = std::make_unique<AttemptFolder>(directory, options_);
    // Untouched pages cost nothing, whereas growing would double the memory at the last moment.
    tables.records.reserve(options_.segment_records + options_.segment_records / 2);
    hdf5::record_type();  // Starts HDF5 now, so that at exit it outlives a static hook.
    directory_ = folder->path().parent_path().parent_path();
    resume_point = std::make_unique<ResumePoint>(directory_, options_);
    first_counters = resume_point->end();
    tables.catalog = catalog_line::header(resume_point->job()) +
                     catalog_line::rewind({first_counters[Mode::global]}, first_counters);
    if (resume_point->journal_bytes() > 0)
      tables.catalog += catalog_line::follows(resume_point->journal_bytes());
    attempt = std::make_unique<AttemptWriter>(std::move(folder), options_.max_bytes, tables, lost);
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
    if (attempt) attempt->write_chunk(header, builder.info(header.tensor).name, chunk, encoded);
  }

  void append(const StepBatch& batch) {
    if (!first_step_) first_step_ = batch.step;
    last_step_ = batch.step;
    unchecked_ = true;
    if (!attempt) start_again();
    if (!attempt || !attempt->make_room(builder.is_new(batch.step), options_.segment_records))
      return lost.lose_records(batch.step);
    const std::vector<bool> kept = thin(batch);
    const bool nothing_left = !kept.empty() && std::ranges::count(kept, true) == 0;
    if (!nothing_left || !builder.is_new(batch.step)) builder.add(batch, kept, *attempt);
  }

  void state(const Fact& fact) {
    // Facts wait for a journal that takes them, but not without bound.
    constexpr size_t most_waiting_bytes = size_t{64} << 20;
    if (tables.facts.size() < most_waiting_bytes &&
        (!attempt || thinning_.keeps(fact, attempt->share_of_room_left()))) {
      tables.facts += fact_line(fact);
    }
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

  std::unique_ptr<ResumePoint> resume_point;
  StepCounters first_counters;
  Tables tables;
  TableBuilder builder{tables};
  LostSteps lost;
  /// Null from when the folder is found to be gone until there is a new one.
  std::unique_ptr<AttemptWriter> attempt;

 private:
  /// Which of the batch's records there is room for. An empty list means all of them.
  std::vector<bool> thin(const StepBatch& batch) {
    const double share_left = attempt->share_of_room_left();
    if (!Thinning::begins_at(share_left)) {
      lost.end(LostSteps::Lasting::statistics);
      lost.end(LostSteps::Lasting::losses);
      return {};
    }
    const auto role_of = [&](uint32_t tensor) { return builder.info(tensor).role; };
    std::vector<bool> kept = thinning_.choose(batch, share_left, role_of);
    bool lost_loss = false;
    bool lost_other = false;
    for (size_t place = 0; place < kept.size(); ++place)
      (role_of(batch.records[place].tensor) == Role::loss ? lost_loss : lost_other) |= !kept[place];
    if (lost_other) {
      lost.lose(LostSteps::Lasting::statistics, batch.step,
                attempt->budget().explain("statistics are thinned to fewer and fewer steps"));
    }
    if (lost_loss) {
      lost.lose(LostSteps::Lasting::losses, batch.step,
                attempt->budget().explain("losses are thinned to fewer and fewer steps"));
    }
    return kept;
  }

  /// An open journal takes writes even once it is deleted, and its path may be another run's now.
  void check_folder() {
    unchecked_ = false;
    if (attempt->folder().in_place()) return;
    lost.fail(fmt::format("{} was deleted or moved", directory_.string()));
    for (const std::optional<Step>& step : {first_step_, last_step_}) {
      if (step) lost.lose_records(*step);
    }
    attempt.reset();
    tables.clear_rows();
  }

  /// Makes the directory anew, unless another run has taken it. There is one try for each flush.
  void start_again() {
    if (!std::exchange(may_start_again_, false)) return;
    options_.resume = false;
    lost.attempt([&] {
      auto folder = std::make_unique<AttemptFolder>(directory_, options_);
      attempt =
          std::make_unique<AttemptWriter>(std::move(folder), options_.max_bytes, tables, lost);
    });
  }

  WriterOptions options_;
  std::filesystem::path directory_;
  Thinning thinning_;
  std::optional<Step> first_step_;
  std::optional<Step> last_step_;
  /// Whether records have come since `check_folder`.
  bool unchecked_ = false;
  bool may_start_again_ = false;
};

Writer::Writer(const std::filesystem::path& directory, WriterOptions options)
    : state_(std::make_unique<State>(local_directory(directory), std::move(options))) {}

Writer::~Writer() = default;

StepCounters Writer::first_counters() const { return state_->first_counters; }

StepCounters Writer::rewind(int64_t step) {
  const auto [counters, rewind] = state_->resume_point->before_training_step(step);
  state_->tables.catalog += catalog_line::rewind(rewind, counters);
  return counters;
}

void Writer::define(uint32_t number, const TensorInfo& info) {
  state_->builder.define(number, info);
}

void Writer::describe(const Collection& collection) {
  state_->tables.catalog += catalog_line::collection(collection);
}

void Writer::note(const Note& note) { state_->tables.catalog += catalog_line::note(note); }

void Writer::state(const Fact& fact) { state_->state(fact); }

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
  state_->lost.fail(cause);
  if (state_->attempt) state_->attempt->lose_values();
}

void Writer::lose(const Step& step, const std::string& cause) {
  state_->lost.fail(cause);
  state_->lost.lose_records(step);
}

bool Writer::flush() { return state_->flush(); }

void Writer::flush_if_due() {
  if (!state_->attempt || state_->attempt->due()) state_->flush();
}

std::string Writer::close(const StepCounters& counters) {
  state_->close(counters);
  return failure();
}

std::string Writer::failure() const { return state_->lost.first_cause(); }

void Writer::discard() {
  if (state_->attempt) state_->attempt->folder().keep(false);
}

}  // namespace tensortap
