#include <tensortap/job_reader.hpp>

#include <malloc.h>

#include "synthetic_trial.hpp"

namespace tensortap {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

const TensorInfo weight{"w", Role::weight};
const TensorInfo loss{"loss", Role::loss};

std::string rank_name(int rank) { return "worker_" + std::to_string(rank); }

class Jobs : public InTemporaryDirectory {
 protected:
  /// Each rank's files end at other steps, so that rounds cut through them.
  static WriterOptions options_of(int rank) {
    return {.worker = rank_name(rank), .segment_records = 7 + 4 * static_cast<size_t>(rank)};
  }

  /// The weight's element number `place` is the step plus 100 times that number.
  static void train_shard(SyntheticWorker& worker, int steps, int place, int size) {
    worker.steps(steps, [&](float step) {
      worker.add_shard(weight, floats({step + 100.0F * static_cast<float>(place)}), place, size);
      worker.add(loss, floats({step}));
    });
  }

  static void evaluate(SyntheticWorker& worker, int steps) {
    worker.steps(steps, [&](float step) { worker.add(loss, floats({step})); }, Mode::eval);
  }

  /// The steps that the reader has to give, as "worker_0 3".
  static std::vector<std::string> rest_of(JobReader& job) {
    std::vector<std::string> steps;
    while (job.next())
      steps.push_back(job.current().worker() + " " +
                      std::to_string(job.current().step().mode_step()));
    return steps;
  }
};

TEST_F(Jobs, EachWorkerGivesEveryStepOnceAndInOrder) {
  const std::map<std::string, int> lengths{
      {"worker_0", 40}, {"worker_1", 130}, {"worker_2", 0}, {"evaluator", 9}};
  size_t file_records = 3;
  for (const auto& [name, steps] : lengths) {
    SyntheticWorker worker(dir, {.worker = name, .segment_records = file_records += 2});
    evaluate(worker, name == "worker_1" ? 20 : 0);
    worker.steps(steps, [&](float step) { worker.add(loss, floats({step})); }).close();
  }
  std::map<std::string, int> seen;
  std::map<size_t, std::string> names;
  JobReader job{Trial(dir)};
  for (double progress = 0; job.next(); progress = job.progress()) {
    const StepReader& reader = job.current();
    EXPECT_EQ(reader.step().global_step(), seen[reader.worker()]++);
    EXPECT_EQ(reader.records()[0].stats.max, reader.step().mode_step());
    EXPECT_EQ(names.try_emplace(job.worker_number(), reader.worker()).first->second,
              reader.worker());
    EXPECT_GT(job.progress(), progress);
  }
  EXPECT_EQ(seen,
            (std::map<std::string, int>{{"worker_0", 40}, {"worker_1", 150}, {"evaluator", 9}}));
  EXPECT_EQ(job.progress(), 1);
}

TEST_F(Jobs, ShardsMergeByTrainingStepThoughOneRankEvaluatesAloneAndReplicasRepeatThem) {
  for (int rank = 0; rank < 6; ++rank) {
    SyntheticWorker worker(dir, options_of(rank));
    train_shard(worker, 10, rank % 3, 3);
    evaluate(worker, rank == 0 ? 5 : 0);
    train_shard(worker, 20, rank % 3, 3);
    worker.close();
  }
  const Trial trial(dir);
  int merged = 0;
  for (JobReader job(trial); job.next();) {
    const StepReader& reader = job.current();
    if (reader.step().mode != Mode::train) continue;
    const Record& record = reader.records()[0];
    EXPECT_EQ(record.stats.sum, 3 * reader.step().mode_step() + 300);
    EXPECT_THAT(reader.shape(record), ElementsAre(3));
    EXPECT_FALSE(job.lacks_shards(record));
    EXPECT_EQ(job.repeats(record), reader.worker() != "worker_0");
    ++merged;
  }
  EXPECT_EQ(merged, 6 * 30);
  EXPECT_EQ(trial.tensor("w").reduction_value(15, Statistic::sum), 3 * 10 + 300);
  EXPECT_EQ(trial.tensor("w").series(Statistic::sum).values.back(), 3 * 29 + 300);

  JobReader alone(trial, "worker_1");
  ASSERT_TRUE(alone.next());
  EXPECT_EQ(alone.current().records()[0].stats.sum, 100);
}

TEST_F(Jobs, ATensorThatLacksAShardHasTheStatisticsOfTheOthersAndIsMarked) {
  for (int rank = 0; rank < 3; ++rank) {
    SyntheticWorker worker(dir, options_of(rank));
    train_shard(worker, rank == 0 ? 1 : 2, rank, 3);
    worker.close();
  }
  std::vector<std::tuple<double, bool, bool>> seen;
  for (JobReader job{Trial(dir)}; job.next();) {
    const Record& record = job.current().records()[0];
    if (job.current().step().mode_step() == 1)
      seen.emplace_back(record.stats.sum, job.lacks_shards(record), job.repeats(record));
  }
  EXPECT_THAT(seen, ElementsAre(std::tuple(302, true, false), std::tuple(302, true, true)));
}

TEST_F(Jobs, TheUpdatesOfShardsMergeByTheirSizes) {
  for (int rank = 0; rank < 2; ++rank) {
    SyntheticWorker worker(dir, options_of(rank));
    worker.steps(2, [&](float step) {
      worker.add_shard(weight, rank == 0 ? floats({2}) : floats({2, 2, 2}), rank, 4);
      if (step == 1) worker.measure(MeasurementKind::update_size, {rank == 0 ? 1.0 : 0.0});
    });
    worker.close();
  }
  // One element of four moves by 1, so the change has a root mean square of a half.
  const Trial trial(dir);
  EXPECT_THAT(trial.tensor("w").series(Derived::update_ratio).values,
              Pointwise(DoubleNear(1e-12), {0.25}));
  std::vector<double> sizes;
  for (JobReader job(trial); job.next();) {
    const StepReader& reader = job.current();
    for (const double size : reader.measurement(reader.records()[0], MeasurementKind::update_size))
      sizes.push_back(size);
  }
  EXPECT_THAT(sizes, Pointwise(DoubleNear(1e-12), {0.5, 0.5}));
}

TEST_F(Jobs, CopiesAreMatchedWithTheFirstRanksAtTheSameTrainingStep) {
  for (int rank = 0; rank < 3; ++rank) {
    SyntheticWorker worker(dir, options_of(rank));
    evaluate(worker, rank == 1 ? 3 : 0);
    worker.steps(100, [&](float step) {
      worker.add(weight, floats({rank == 2 && step >= 70 ? -1 : step}));
    });
    worker.close();
  }
  std::map<std::optional<bool>, int> outcomes;
  for (JobReader job{Trial(dir)}; job.next();) {
    if (job.current().step().mode == Mode::train)
      ++outcomes[job.matches_first_rank(job.current().records()[0])];
  }
  EXPECT_EQ(outcomes[std::nullopt], 100);
  EXPECT_EQ(outcomes[true], 170);
  EXPECT_EQ(outcomes[false], 30);
}

TEST_F(Jobs, ALiveReaderTakesInLateWorkersAndStillMatchesThemWithTheFirst) {
  const auto train = [](SyntheticWorker& worker, int steps) {
    worker.steps(steps, [&](float step) { worker.add(weight, floats({step})); });
  };
  SyntheticWorker second(dir, options_of(1));
  train(second, 1);
  Trial trial(dir);
  JobReader job(trial);
  EXPECT_THAT(rest_of(job), ElementsAre("worker_1 0"));
  SyntheticWorker first(dir, options_of(0));
  train(first, 3);
  trial.refresh();
  while (job.next()) {
    EXPECT_EQ(job.worker_number(), 1);
    EXPECT_EQ(job.matches_first_rank(job.current().records()[0]), std::nullopt);
  }
  train(second, 1);
  trial.refresh();
  ASSERT_TRUE(job.next());
  EXPECT_EQ(job.worker_number(), 0);
  EXPECT_EQ(job.matches_first_rank(job.current().records()[0]), true);
}

TEST_F(Jobs, ALiveStepWithShardsWaitsForEveryRunningRank) {
  SyntheticWorker first(dir, options_of(0));
  SyntheticWorker second(dir, options_of(1));
  train_shard(first, 3, 0, 2);
  Trial trial(dir);
  JobReader job(trial);
  EXPECT_FALSE(job.next());
  train_shard(second, 1, 1, 2);
  trial.refresh();
  EXPECT_THAT(rest_of(job), ElementsAre("worker_0 0", "worker_1 0"));
  second.close();
  trial.refresh();
  EXPECT_THAT(rest_of(job), ElementsAre("worker_0 1", "worker_0 2"));
}

TEST_F(Jobs, MemoryDoesNotGrowWithTheNumberOfWorkers) {
  constexpr int tensors = 40;
  constexpr int steps = 100;
  constexpr int ranks = 16;
  for (int rank = 0; rank < ranks; ++rank) {
    SyntheticWorker worker(dir, {.worker = rank_name(rank)});
    worker.steps(1, [&](float /*step*/) {
      for (int tensor = 0; tensor < tensors; ++tensor)
        worker.add_shard({std::to_string(tensor)}, floats({1}), rank, ranks);
    });
    const StepBatch batch = worker.batch;
    worker.steps(steps - 1, [&](float /*step*/) {
      worker.batch.records = batch.records;
      worker.batch.shapes = batch.shapes;
    });
    worker.close();
  }
  const auto heap_bytes = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  JobReader job{Trial(dir)};
  const size_t before = heap_bytes();
  size_t most = before;
  for (int seen = 0; job.next(); ++seen) {
    if (seen % steps == 1) most = std::max(most, heap_bytes());
    EXPECT_EQ(job.current().records()[0].stats.sum, ranks);
  }
  EXPECT_LT(most - before, ranks * steps * tensors * sizeof(Record) * 2 / 3);
}

}  // namespace
}  // namespace tensortap
