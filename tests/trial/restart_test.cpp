// Jobs of several ranks: restarts, refusals and missing workers.

#include <deque>
#include <thread>

#include <tensortap/verify.hpp>

#include "trial/simple_run.hpp"

namespace tensortap {
namespace {

using Steps = std::vector<int64_t>;

WriterOptions rank_of(int rank, int world, bool resume = false) {
  return {.worker = "worker_" + std::to_string(rank),
          .resume = resume,
          .writers = world,
          .segment_records = 7,
          .world_size = world};
}

class Restart : public TrialTest {
 protected:
  /// Trains up to step `end`, with an evaluation after every fifth. Each value is `value`.
  static void train(SimpleRun& run, int64_t end, float value, bool evaluates = true) {
    while (run.counters[Mode::train] < end) {
      run.step(value);
      if (evaluates && run.counters[Mode::train] % 5 == 0) run.step(value, Mode::eval);
    }
    run.writer.flush();
  }

  /// A first job, whose ranks are killed once they have trained so many steps. Its values are 0.
  void killed_at(const std::vector<int>& ends) {
    for (int rank = 0; rank < std::ssize(ends); ++rank) {
      SimpleRun run(dir, rank_of(rank, static_cast<int>(ends.size())));
      run.writer.state({.kind = "early"});
      train(run, ends[rank], 0);
      run.writer.state({.kind = "late", .counters = run.counters});
      run.writer.flush();
    }
  }

  /// One rank of a later job. Returns the counters with which it began.
  StepCounters resume(int rank, int world, std::optional<int> from, int end, float value = 1) {
    SimpleRun run(dir, rank_of(rank, world, true));
    if (from) run.counters = run.writer.rewind(*from);
    const StepCounters first = run.counters;
    train(run, end, value);
    run.writer.close(run.counters);
    return first;
  }

  /// The TRAIN steps of a worker that have this value.
  Steps steps_with(const std::string& worker, float value) const {
    const Series series = Trial(dir).tensor("w").series(Statistic::max, Mode::train, worker);
    Steps steps;
    for (size_t i = 0; i < series.steps.size(); ++i) {
      if (series.values[i] == value) steps.push_back(series.steps[i]);
    }
    return steps;
  }

  static Steps range(int64_t first, int64_t end) {
    Steps steps(end - first);
    std::iota(steps.begin(), steps.end(), first);
    return steps;
  }
};

TEST_F(Restart, OnFewerRanksHidesWhatTheDepartedOnesHadPastTheCheckpoint) {
  killed_at({14, 13, 17, 8});
  for (const int rank : {1, 0})
    EXPECT_THAT(resume(rank, 2, 10, 20).by_mode, ElementsAre(12, 10, 2, 0));

  const Trial trial(dir);
  EXPECT_EQ(steps_with("worker_2", 0), range(0, 10));
  EXPECT_EQ(steps_with("worker_3", 0), range(0, 8));
  EXPECT_EQ(steps_with("worker_1", 1), range(10, 20));
  EXPECT_EQ(trial.state(), TrialState::finished);
  EXPECT_THAT(trial.missing_workers(), IsEmpty());
  EXPECT_TRUE(trial.has_departed("worker_2"));
  EXPECT_FALSE(trial.has_departed("worker_1"));
  std::vector<std::string> late;
  for (const Fact& fact : trial.facts()) {
    EXPECT_TRUE(fact.from_earlier_attempt);
    if (fact.kind == "late") late.push_back(fact.worker);
  }
  EXPECT_THAT(late, ElementsAre("worker_3"));
}

TEST_F(Restart, OnMoreRanksHasOneNumberingInAnyOrder) {
  killed_at({8, 14});  // The first rank lost its last steps, and with them an evaluation.
  for (const int rank : {3, 0, 2, 1})
    EXPECT_THAT(resume(rank, 4, 12, 20).by_mode, ElementsAre(14, 12, 2, 0)) << rank;
  const Trial trial(dir);
  EXPECT_EQ(trial.tensor("w").workers(trial.step(15, Mode::train).global_step()).size(), 4);
  EXPECT_EQ(steps_with("worker_1", 0), range(0, 12));
  EXPECT_THAT(trial.missing_workers(), IsEmpty());
}

TEST_F(Restart, WithoutAStepCarriesOnAfterTheFurthestRankAndHidesNothing) {
  killed_at({9, 16, 12});
  for (const int rank : {0, 1})
    EXPECT_THAT(resume(rank, 2, {}, 21).by_mode, ElementsAre(19, 16, 3, 0));
  EXPECT_EQ(steps_with("worker_1", 0), range(0, 16));
  EXPECT_EQ(steps_with("worker_2", 0), range(0, 12));
}

TEST_F(Restart, RanksThatStartAtOnceAgree) {
  killed_at({9, 16, 12});
  for (const int world : {5, 5, 2}) {
    const int64_t end = Trial(dir).steps(Mode::train).back() + 1;
    std::deque<std::jthread> ranks;
    for (int rank = 0; rank < world; ++rank) {
      ranks.emplace_back([=, this] {
        EXPECT_EQ(resume(rank, world, {}, static_cast<int>(end) + 9 - rank)[Mode::train], end);
      });
    }
    ranks.clear();
    EXPECT_THAT(Trial(dir).missing_workers(), IsEmpty());
  }
}

TEST_F(Restart, RanksThatComeBackDoNotBringBackWhatWasRolledBack) {
  killed_at({19, 19, 19});
  resume(0, 1, 5, 8);
  for (const int rank : {2, 0, 1}) EXPECT_EQ(resume(rank, 3, {}, 12, 2)[Mode::train], 8);
  EXPECT_EQ(steps_with("worker_2", 0), range(0, 5));
  EXPECT_EQ(steps_with("worker_2", 2), range(8, 12));
  EXPECT_FALSE(Trial(dir).has_departed("worker_2"));
}

TEST_F(Restart, ARankThatEvaluatedAloneShiftsNobodysCheckpoint) {
  for (const int rank : {0, 1, 2}) {
    SimpleRun run(dir, rank_of(rank, 3));
    train(run, 20, 0, rank == 1);
  }
  for (const int rank : {0, 1})
    EXPECT_THAT(resume(rank, 2, 15, 17).by_mode, ElementsAre(18, 15, 3, 0));
  for (const std::string worker : {"worker_0", "worker_1", "worker_2"})
    EXPECT_EQ(steps_with(worker, 0), range(0, 15)) << worker;
}

TEST_F(Restart, ARankThatNeverBeganInTheLastJobStillJoinsTheNext) {
  {
    Writer stuck(dir, rank_of(0, 2));
    stuck.append({{.mode = Mode::train, .complete = 0}});
    stuck.flush();
  }
  SimpleRun second(dir, rank_of(1, 2, true));
  SimpleRun first(dir, rank_of(0, 2, true));
  EXPECT_EQ(first.counters.by_mode, second.counters.by_mode);
  for (SimpleRun* run : {&first, &second}) {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    run->writer.append(
        {{.start_time = now.count(), .mode = Mode::train}, {{.stats = {.count = 1, .max = 1}}}});
    run->writer.close({{1, 1}});
  }
  EXPECT_THAT(Trial(dir).missing_workers(), IsEmpty());
  EXPECT_EQ(steps_with("worker_1", 1), range(0, 1));
}

TEST_F(Restart, TasksThatMayBeAloneKeepTheirOwnNumbersAndExpectNobody) {
  const auto task = [](int rank, bool resume) {
    WriterOptions options = rank_of(rank, 4, resume);
    options.world_size = 0;
    return options;
  };
  for (const int rank : {0, 3}) {
    SimpleRun run(dir, task(rank, false));
    train(run, 4 + rank, 0);
  }
  {
    SimpleRun again(dir, task(0, true));
    EXPECT_EQ(again.counters[Mode::train], 4);
    again.writer.close(again.writer.rewind(1));
  }
  EXPECT_THAT([&] { Writer(dir, rank_of(1, 2)); }, fails_with("already holds a trial"));
  EXPECT_EQ(steps_with("worker_3", 0), range(0, 7));
  EXPECT_THAT(Trial(dir).missing_workers(), IsEmpty());
}

TEST_F(Restart, ARankWithoutAFolderOrWithoutAnAttemptInTheLatestJobIsMissing) {
  killed_at({3, 3, 3, 3});
  for (const int rank : {0, 1, 2}) resume(rank, 4, {}, 6);
  remove_all(dir / "worker_1");
  EXPECT_THAT(Trial(dir).missing_workers(), ElementsAre("worker_1", "worker_3"));
  EXPECT_THAT(verify_trial(dir).missing_workers, ElementsAre("worker_1", "worker_3"));
  EXPECT_FALSE(Trial(dir).has_departed("worker_3"));
}

TEST_F(Restart, NoRankIsMissingWhileTheJobIsStarting) {
  SimpleRun run(dir, rank_of(0, 2));
  EXPECT_THAT(Trial(dir).missing_workers(), IsEmpty());
  run.writer.close({});
  EXPECT_THAT(Trial(dir).missing_workers(), ElementsAre("worker_1"));
}

TEST_F(Restart, EveryRankOfAShardedModelIsExpectedThoughOneWasToWrite) {
  Writer writer(dir, {.world_size = 2});
  writer.define(0, {"w", Role::weight});
  writer.append({{}, {{.rank = 1, .flags = Record::sharded, .stats = {1}}}, {1, 2, 0}});
  writer.close({{1}});
  EXPECT_THAT(Trial(dir).missing_workers(), ElementsAre("worker_1"));
}

TEST_F(Restart, ShardsOfDifferentJobsAreNeverMixed) {
  // Six elements, each of which is the size of the job that saved it.
  for (const int world : {3, 2}) {
    for (int rank = 0; rank < world; ++rank) {
      WriterOptions options = rank_of(rank, world, true);
      options.writers = 1;
      Writer writer(dir, options);
      writer.define(0, {"w", Role::weight});
      const int size = 6 / world;
      const Stats stats =
          compute_stats(floats(std::vector(size, static_cast<float>(world))).view());
      StepCounters at = writer.rewind(world == 3 ? 0 : 2);
      for (; at[Mode::train] < 4; at = at.after(Mode::train)) {
        writer.append({{.counters = at, .mode = Mode::train},
                       {{.rank = 1, .flags = Record::sharded, .stats = stats}},
                       {size, 6, int64_t{rank} * size}});
      }
      writer.flush();
    }
  }
  const Trial trial(dir);
  EXPECT_THAT(trial.tensor("w").series(Statistic::sum).values, ElementsAre(18, 18, 12, 12));
  EXPECT_THAT(trial.missing_workers(), IsEmpty());
}

TEST_F(Restart, AnotherJobIsRefusedOnEveryRankAndChangesNothing) {
  killed_at({3, 3});
  const auto before = files_in(dir);
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_THAT([&] { Writer(dir, rank_of(rank, 4)); }, fails_with("already holds a trial"));
    EXPECT_THAT([&] { Reservation(dir, rank_of(rank, 4)); }, fails_with("already holds a trial"));
  }
  EXPECT_EQ(files_in(dir), before);
  EXPECT_FALSE(exists(dir / "worker_3"));
  EXPECT_NO_THROW(Writer(dir, {.worker = "evaluator"}));
}

TEST_F(Restart, SealsTheJournalThatAKilledAttemptLeft) {
  const auto save = [](Writer& writer, int64_t step) {
    const auto value = static_cast<double>(step);
    writer.append({{.counters = {{step}}},
                   {{.stats = {.count = 1, .sum = value}}},
                   {},
                   {{0, {MeasurementKind::update_size, {value}}}}});
  };
  std::unique_ptr<Trial> live;
  for (int64_t first = 0; first < 6000; first += 2000) {
    Writer writer(dir, {.resume = true});
    ASSERT_EQ(writer.first_counters()[Mode::global], first);
    writer.define(0, {"w", Role::weight});
    writer.state({.kind = "began", .counters = {{first}}});
    for (int64_t step = first; step < first + 2000; ++step) save(writer, step);
    writer.flush();
    if (!live) live = std::make_unique<Trial>(dir);
  }
  EXPECT_TRUE(exists(attempt / "stats_000000.h5"));
  EXPECT_FALSE(exists(attempt / "journal_000000.log"));
  EXPECT_LT(file_size(attempt / "journal_000001.log"), 1000);
  live->refresh();
  EXPECT_EQ(means(*live), up_to(6000));
  EXPECT_EQ(live->facts().size(), 3);
  EXPECT_EQ(live->state(), TrialState::interrupted);
  for (StepReader reader(*live); reader.next();) {
    ASSERT_THAT(reader.measurement(reader.records()[0], MeasurementKind::update_size),
                ElementsAre(reader.step().global_step()));
  }
  EXPECT_THAT(verify_trial(dir).damage, IsEmpty());
}

TEST_F(TrialTest, AReservationIsSeenAndLeavesNothingUnlessATrialWasWritten) {
  {
    const Reservation reservation(dir / "deep", {});
    EXPECT_TRUE(is_reserved(dir / "deep"));
    EXPECT_TRUE(is_empty(dir / "deep"));
  }
  EXPECT_FALSE(exists(dir));
  EXPECT_FALSE(is_reserved(dir));
  {
    const Reservation reservation(dir, {});
    write_finished(1);
  }
  EXPECT_FALSE(is_reserved(dir));
  EXPECT_EQ(means(Trial(dir)), up_to(1));
  const Writer running(dir, {.resume = true});
  EXPECT_THAT([&] { Reservation(dir, {.resume = true}); }, fails_with("being written"));
  EXPECT_THAT([&] { Reservation(dir / "worker_0/lock/x", {}); }, fails_with("cannot write to"));
}

TEST_F(TrialTest, ATildeIsHomeAndAUrlIsRefused) {
  const char* found = std::getenv("HOME");
  const std::string home = found != nullptr ? found : "";
  setenv("HOME", root.c_str(), 1);
  SimpleRun("~/runs/a").writer.close({});
  EXPECT_EQ(Trial("~/runs/a").path(), root / "runs/a");
  setenv("HOME", home.c_str(), 1);
  EXPECT_EQ(expand_user("~no such user/a"), "~no such user/a");
  EXPECT_EQ(expand_user("a/~"), "a/~");
  for (const char* url : {"s3://bucket/a", "s3:/bucket/a", "gs:/bucket"}) {
    EXPECT_THAT([&] { Writer{url}; }, fails_with<ConfigError>("is a URL"));
    EXPECT_THAT([&] { Reservation(url, {}); }, fails_with<ConfigError>("is a URL"));
    EXPECT_THAT([&] { Trial{url}; }, fails_with<ConfigError>("is a URL"));
  }
}

}  // namespace
}  // namespace tensortap
