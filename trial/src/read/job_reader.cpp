#include <tensortap/job_reader.hpp>

#include "read/shard_table.hpp"

namespace tensortap {
namespace {

/// How many stats files of the busiest rank make a round. A file of another rank that straddles the
/// end of a round is decoded twice, so longer rounds are faster. A round with shards is one file,
/// because their merged statistics take more memory than the file itself.
constexpr size_t files_in_a_round = 4;
/// Checksums are kept for a rank that lags, but not without end for one that hangs. This is 64 MB.
constexpr size_t most_checksums_kept = size_t{1} << 22;

/// A worker, and how far it has been read.
struct Progress {
  WorkerLog* log;
  size_t number;
  /// The global number of the last step that was given.
  int64_t last = -1;
  bool dropped = false;
};

/// The checksums of one step's tensors, each from the first rank that was asked about it.
struct FirstCopies {
  struct Copy {
    const WorkerLog* worker = nullptr;
    uint64_t checksum = 0;
  };
  int64_t training_step;
  /// By tensor.
  std::vector<Copy> copies{};
};

}  // namespace

struct JobReader::State {
  StepCursor& cursor() const { return *reader.cursor_; }

  /// Whether the worker's shards are merged with other ranks'.
  bool merges(const WorkerLog& worker) const { return merging && worker.ranked(); }

  bool must_wait(const WorkerLog& worker, const Step& step) const {
    return has_shards && merges(worker) && !data->passed_by_all(worker, step);
  }

  /// The worker's next steps that are in one file, if the first of them can be given.
  std::optional<Stretch> unread(const Progress& worker) const {
    if (worker.dropped) return std::nullopt;
    const std::optional<Stretch> rest = steps_after(*worker.log, worker.last);
    return rest && !must_wait(*worker.log, rest->steps()[0]) ? rest : std::nullopt;
  }

  bool in_round(const Progress& worker, const Step& step) const {
    if (!worker.log->ranked()) return true;
    if (worker.log == lead) return step.global_step() < round_end[Mode::global];
    if (step.counters[Mode::train] != round_end[Mode::train])
      return step.counters[Mode::train] < round_end[Mode::train];
    return step.mode_step() < round_end[step.mode];
  }

  /// The steps of `unread` that belong to this round.
  std::optional<Stretch> due(const Progress& worker) const {
    std::optional<Stretch> rest = unread(worker);
    if (!rest) return rest;
    const auto end = std::ranges::find_if(rest->steps(), [&](const Step& step) {
      return !in_round(worker, step) || must_wait(*worker.log, step);
    });
    rest->end = rest->begin + (end - rest->steps().begin());
    return rest->begin < rest->end ? rest : std::nullopt;
  }

  void find_workers() {
    const std::vector<WorkerLog*> logs = data->select(only);
    if (logs.size() == workers.size()) return;
    const std::vector<Progress> known = std::exchange(workers, {});
    size_t count = known.size();
    for (WorkerLog* log : logs) {
      const auto found = std::ranges::find(known, log, &Progress::log);
      by_name[log->name()] = log;
      workers.push_back(found != known.end() ? *found : Progress{log, count++});
    }
  }

  /// This trial's worker with the name of another trial's, or null.
  WorkerLog* namesake_of(const WorkerLog& other) const {
    const auto found = by_name.find(other.name());
    return found != by_name.end() ? found->second : nullptr;
  }

  /// Returns false if no worker has a step to give.
  bool begin_round() {
    ++rounds;
    find_workers();
    shards.clear();
    forget_passed_checksums();
    const auto busyness = [](const WorkerLog* log) {
      return std::pair(log->ranked(), log->stretches().size());
    };
    const Progress* busiest = nullptr;
    steps_saved = 0;
    for (const Progress& worker : workers) {
      for (const Stretch& stretch : worker.log->stretches()) steps_saved += stretch.steps().size();
      if (unread(worker) && (busiest == nullptr || busyness(worker.log) > busyness(busiest->log)))
        busiest = &worker;
    }
    turn = busiest != nullptr ? 0 : workers.size();
    if (busiest == nullptr) return false;
    lead = busiest->log;
    int64_t last = busiest->last;
    for (size_t file = 0; file < (has_shards ? 1 : files_in_a_round); ++file) {
      const std::optional<Stretch> rest = steps_after(*busiest->log, last);
      if (!rest) break;
      const Step& step = rest->steps().back();
      last = step.global_step();
      round_end = step.counters.after(step.mode);
    }
    return true;
  }

  /// Forgets the steps that no rank will come to any more.
  void forget_passed_checksums() {
    step_copies = nullptr;
    StepCounters least;
    least.by_mode.fill(std::numeric_limits<int64_t>::max());
    for (const Progress& worker : workers) {
      if (first_copies.empty() || !worker.log->ranked() || worker.dropped) continue;
      const std::optional<Stretch> rest = steps_after(*worker.log, worker.last);
      if (!rest && worker.log->state() != TrialState::running) continue;
      const StepCounters& next = rest ? rest->steps()[0].counters : worker.log->counters();
      for (const Mode mode : all_modes) least[mode] = std::min(least[mode], next[mode]);
    }
    std::erase_if(first_copies, [&](const auto& entry) {
      const auto [mode, number] = entry.first;
      return number < least[mode] || entry.second.training_step < least[Mode::train];
    });
    if (first_copies.size() * data->tensors.infos.size() > most_checksums_kept)
      first_copies.clear();
  }

  /// Takes up the next steps to give, of this worker or a later one, or returns false.
  bool begin_run() {
    for (; turn < workers.size() || begin_round(); ++turn) {
      if (const std::optional<Stretch> steps = due(workers[turn])) {
        run = *steps;
        find_upcoming();
        return true;
      }
    }
    return false;
  }

  /// Finds the step that will follow this run, so that its file can be decoded meanwhile.
  void find_upcoming() {
    Progress after_run = workers[turn];
    after_run.last = run.steps().back().global_step();
    upcoming = {after_run.log, due(after_run)};
    for (size_t later = turn + 1; later < workers.size() && !upcoming.steps; ++later)
      upcoming = {workers[later].log, due(workers[later])};
    if (upcoming.steps) return;
    const Progress& first = turn == 0 ? after_run : workers[0];
    upcoming = {first.log, unread(first)};
  }

  bool sees_shards() const {
    const auto is_shard = [](const Record& record) { return record.is(Record::sharded); };
    return merges(cursor().worker()) && std::ranges::any_of(cursor().records(), is_shard);
  }

  /// Puts the whole tensors in place of the current step's shards. `coming` are the steps for which
  /// this will be done next, beginning with the current one.
  void merge_shards(std::span<const Step> coming) {
    const Step& step = cursor().step();
    if (!shards.has(step)) shards.fill(*data, coming);
    for (Record& record : cursor().records()) {
      const ShardTable::Entry* entry = merged(record);
      if (entry == nullptr) continue;
      entry->sum.assign_to(record);
      if (entry->lacks_shards()) record.whole = 0;
      record.shape += record.rank;
      cursor().replace_measurement(record, MeasurementKind::update_size, entry->sum.update_size);
    }
  }

  const ShardTable::Entry* merged(const Record& record) const {
    if (!record.is(Record::sharded) || !merges(cursor().worker())) return nullptr;
    return shards.find(cursor().step(), record.tensor);
  }

  std::shared_ptr<TrialData> data;
  /// The one worker to read, or "".
  std::string only;
  bool merging;
  StepReader reader;
  /// `align_with` swaps this in for evaluation steps that lie elsewhere in this trial.
  StepReader spare;
  bool spare_in_use = false;
  /// In the order of `Trial::workers`, and the place among them of the one that is being read.
  std::vector<Progress> workers{};
  size_t turn = 0;
  std::map<std::string_view, WorkerLog*> by_name{};
  /// The worker whose files set the length of the round, and its counters at the round's end.
  const WorkerLog* lead = nullptr;
  StepCounters round_end{};
  size_t rounds = 0;
  /// The current step, and those of its worker, file and round that follow it.
  Stretch run{};
  struct {
    const WorkerLog* worker = nullptr;
    std::optional<Stretch> steps{};
  } upcoming{};
  bool has_shards = false;
  ShardTable shards{};
  std::map<StepKey, FirstCopies> first_copies{};
  /// The current step's entry in `first_copies`, once it has been looked up.
  FirstCopies* step_copies = nullptr;
  size_t steps_given = 0;
  size_t steps_saved = 0;
};

JobReader::JobReader(const Trial& trial, const std::string& worker)
    : state_(std::make_unique<State>(
          State{trial.data_, worker, worker.empty(), StepReader(), StepReader()})) {
  trial.data_->select(worker);  // Throws for an unknown one.
}

JobReader JobReader::merged_into(const Trial& trial, const std::string& worker) {
  JobReader reader(trial, worker);
  reader.state_->merging = true;
  return reader;
}

JobReader::~JobReader() = default;
JobReader::JobReader(JobReader&&) noexcept = default;
JobReader& JobReader::operator=(JobReader&&) noexcept = default;

bool JobReader::next() {
  State& state = *state_;
  state.step_copies = nullptr;
  while (true) {
    const bool begins_run = ++state.run.begin >= state.run.end;
    if (begins_run && !state.begin_run()) {
      state.run = {};
      state.cursor().let_go();
      return false;
    }
    Progress& worker = state.workers[state.turn];
    state.cursor().move_to(*worker.log, state.run);
    if (begins_run && state.upcoming.steps) state.cursor().prefetch(*state.upcoming.steps);
    if (state.sees_shards()) {
      if (!std::exchange(state.has_shards, true)) {
        // The round was planned for a job without shards, so a new one begins at this step.
        state.run = {};
        state.turn = state.workers.size();
        continue;
      }
      state.merge_shards(state.run.steps());
    }
    worker.last = state.cursor().step().global_step();
    ++state.steps_given;
    return true;
  }
}

void JobReader::drop_worker() {
  state_->workers.at(state_->turn).dropped = true;
  state_->run = {};
}

bool JobReader::align_with(const JobReader& other) {
  State& state = *state_;
  const State& theirs = *other.state_;
  const Step& step = theirs.cursor().step();
  if (std::exchange(state.rounds, theirs.rounds) != theirs.rounds) {
    state.find_workers();
    state.shards.clear();
  }
  WorkerLog* log = state.namesake_of(theirs.cursor().worker());
  const std::optional<Stretch> found = log != nullptr ? same_step(*log, step) : std::nullopt;
  if (!found) return false;
  // With one reader, evaluation steps in a distant file would have both files decoded again and
  // again.
  const bool elsewhere =
      !may_train(step.mode) && found->steps()[0].global_step() != step.global_step();
  if (std::exchange(state.spare_in_use, elsewhere) != elsewhere)
    std::swap(state.reader, state.spare);
  if (state.cursor().move_to(*log, *found) && !elsewhere && theirs.upcoming.steps) {
    const WorkerLog* next_log = state.namesake_of(*theirs.upcoming.worker);
    const Step& next_step = theirs.upcoming.steps->steps()[0];
    if (const auto next = next_log != nullptr ? same_step(*next_log, next_step) : std::nullopt)
      state.cursor().prefetch(*next);
  }
  if (state.sees_shards()) state.merge_shards(theirs.run.steps());
  return true;
}

const StepReader& JobReader::current() const { return state_->reader; }

size_t JobReader::worker_number() const { return state_->workers.at(state_->turn).number; }

double JobReader::progress() const {
  return static_cast<double>(state_->steps_given) /
         static_cast<double>(std::max({state_->steps_saved, state_->steps_given, size_t{1}}));
}

bool JobReader::is_merged(const Record& record) const { return state_->merged(record) != nullptr; }

bool JobReader::repeats(const Record& record) const {
  const ShardTable::Entry* entry = state_->merged(record);
  return entry != nullptr && entry->first_holder != &state_->cursor().worker();
}

bool JobReader::lacks_shards(const Record& record) const {
  const ShardTable::Entry* entry = state_->merged(record);
  return entry != nullptr && entry->lacks_shards();
}

std::optional<bool> JobReader::matches_first_rank(const Record& record) const {
  State& state = *state_;
  const WorkerLog& worker = state.cursor().worker();
  const bool alone = state.workers.size() == 1 && worker.state() != TrialState::running;
  if (alone || record.is(Record::sharded | Record::counts_only)) return std::nullopt;
  if (state.step_copies == nullptr) {
    if (!worker.ranked()) return std::nullopt;
    const Step& step = state.cursor().step();
    state.step_copies =
        &state.first_copies.try_emplace(key_of(step), FirstCopies{step.counters[Mode::train]})
             .first->second;
    state.step_copies->copies.resize(state.data->tensors.infos.size());
  }
  FirstCopies::Copy& first = state.step_copies->copies.at(record.tensor);
  if (first.worker == nullptr) first = {&worker, record.stats.checksum};
  if (first.worker == &worker) return std::nullopt;
  return first.checksum == record.stats.checksum;
}

}  // namespace tensortap
