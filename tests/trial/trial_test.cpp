#include <tensortap/trial.hpp>

#include <thread>

#include "trial/simple_run.hpp"

namespace tensortap {
namespace {

TEST_F(TrialTest, StepsAreNumberedGloballyAndByMode) {
  SimpleRun run(dir, {.segment_records = 2});
  float value = 0;
  for (const Mode mode :
       {Mode::train, Mode::train, Mode::eval, Mode::predict, Mode::train, Mode::eval})
    run.step(value++, mode);
  run.writer.close(run.counters);

  const Trial trial(dir);
  EXPECT_EQ(trial.state(), TrialState::finished);
  EXPECT_THAT(trial.modes(), ElementsAre(Mode::train, Mode::eval, Mode::predict));
  EXPECT_THAT(trial.steps(), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(trial.steps(Mode::train), ElementsAre(0, 1, 2));
  EXPECT_EQ(trial.step(2, Mode::train).global_step(), 4);
  EXPECT_EQ(trial.step(5).mode_step(), 1);
  EXPECT_THAT(means(trial, Mode::eval), ElementsAre(2, 5));
  EXPECT_THAT(to_doubles(trial.tensor("w").value(1, Mode::eval).view()), ElementsAre(5, 5, 5));
  EXPECT_THAT(trial.tensor("w").prev_steps(2, 2, Mode::train), ElementsAre(1, 2));
  EXPECT_THAT(Trial(dir, {1, 4}).steps(), ElementsAre(1, 2, 3));
}

TEST_F(TrialTest, AStepReaderGivesLargeFilesInOrderOfExecutionAndNamesADamagedOne) {
  constexpr uint32_t tensors = 50;
  constexpr int steps = 400;
  // The order changes every ten steps.
  const auto tensor_at = [](int64_t step, uint32_t order) -> uint32_t {
    return (order + step / 10) % tensors;
  };
  {
    Writer writer(dir, {.segment_records = 6000});
    for (uint32_t tensor = 0; tensor < tensors; ++tensor)
      writer.define(tensor, {std::to_string(tensor)});
    for (int step = 0; step < steps; ++step) {
      StepBatch batch{{.counters = {{step}}}};
      for (uint32_t order = 0; order < tensors; ++order) {
        batch.records.push_back(
            {.tensor = tensor_at(step, order),
             .order = order,
             .stats = {.count = 1, .max = step * 100.0 + tensor_at(step, order)}});
      }
      writer.append(batch);
    }
    writer.flush();
  }
  int seen = 0;
  const auto read = [&] {
    seen = 0;
    for (StepReader reader(Trial{dir}); reader.next(); ++seen) {
      ASSERT_EQ(reader.records().size(), tensors);
      for (uint32_t order = 0; order < tensors; ++order) {
        ASSERT_EQ(reader.records()[order].tensor, tensor_at(seen, order));
        ASSERT_EQ(reader.records()[order].stats.max, seen * 100 + tensor_at(seen, order));
      }
    }
  };
  read();
  EXPECT_EQ(seen, steps);
  EXPECT_THAT(Trial(dir).tensor("7").prev_steps(121, 4), ElementsAre(118, 119, 120, 121));

  const fs::path second = attempt / "stats_000001.h5";
  std::string content = content_of(second);
  content[content.size() - 100] ^= 1;
  std::ofstream(second) << content;
  EXPECT_THAT(read, fails_with<DamagedTrial>(second.string()));
  EXPECT_EQ(seen, 120);
}

TEST_F(TrialTest, EachMissingThingHasItsOwnError) {
  SimpleRun run(dir);
  run.step(0);
  run.counters = run.counters.after(Mode::train);
  run.step(2);
  run.writer.flush();
  Trial trial(dir);
  const Tensor w = trial.tensor("w");
  EXPECT_THAT([&] { trial.tensor("W"); }, fails_with<TensorUnavailable>("did you mean 'w'"));
  EXPECT_THROW(w.value(1), StepUnavailable);
  EXPECT_THROW(w.value(-1), StepUnavailable);
  EXPECT_THROW(w.value(3), StepNotYetAvailable);
  EXPECT_THROW(w.value(0, Mode::global, "worker_9"), InvalidWorker);
  EXPECT_THROW(w.value(0, Mode::global, "", 1), TensorUnavailableForStep);
  EXPECT_THROW(trial.tensor_names({.collection = "wights"}), InvalidCollectionConfiguration);
  run.writer.close(run.counters);
  trial.refresh();
  EXPECT_THROW(w.value(3), StepUnavailable);
}

TEST_F(TrialTest, AReaderBesideTheWriterSeesEveryStepOnceThroughSealing) {
  SimpleRun run(dir, {.segment_records = 7});
  Trial trial(dir);
  EXPECT_EQ(trial.state(), TrialState::running);
  const std::jthread writing([&] {
    for (int step = 0; step < 200; ++step) {
      run.step(static_cast<float>(step));
      if (step % 3 == 0) run.writer.flush();
    }
    run.writer.close(run.counters);
  });
  while (trial.state() == TrialState::running) {
    trial.refresh();
    const auto count = static_cast<int>(trial.steps().size());
    if (count == 0) continue;
    ASSERT_EQ(means(trial), up_to(count));
    ASSERT_EQ(to_doubles(trial.tensor("w").value(count - 1).view())[0], count - 1);
  }
  EXPECT_EQ(means(trial), up_to(200));
}

TEST_F(TrialTest, ACrashLeavesWhatWasFlushedAndAJournalCutAnywhereOpens) {
  const fs::path journal = attempt / "journal_000000.log";
  size_t first_frame = 0;
  {
    SimpleRun run(dir);
    first_frame = file_size(journal);
    for (int step = 0; step < 3; ++step) {
      run.step(static_cast<float>(step));
      run.writer.flush();
    }
    run.step(3);
  }
  EXPECT_EQ(means(Trial(dir)), up_to(3));
  for (size_t size = file_size(journal); size >= first_frame; --size) {
    resize_file(journal, size);
    const Trial trial(dir);
    ASSERT_EQ(trial.state(), TrialState::interrupted);
    const auto count = static_cast<int>(trial.steps().size());
    ASSERT_TRUE(count == 0 || means(trial) == up_to(count));
  }
}

TEST_F(TrialTest, AMissingFileIsNamedAndTheOthersStayReadable) {
  write_finished(6, {.segment_records = 2});
  for (const std::string name : {"stats_000001.h5", "stats_000002.h5"}) {
    rename(attempt / name, root / name);
    const Trial trial(dir);
    EXPECT_THAT([&] { trial.steps(); }, fails_with<DamagedTrial>(name, "missing"));
    EXPECT_EQ(trial.tensor("w").reduction_value(1, Statistic::max), 1);
    rename(root / name, attempt / name);
  }
}

TEST_F(TrialTest, AUsedDirectoryIsRefusedAndNeitherThatNorReadingChangesIt) {
  write_finished(2);
  const auto before = files_in(dir);
  EXPECT_THAT([&] { Writer{dir}; },
              fails_with(dir.string(), "already holds a trial", "resume=True"));
  EXPECT_EQ(means(Trial(dir)), up_to(2));
  EXPECT_EQ(files_in(dir), before);
}

TEST_F(TrialTest, ASecondLiveWriterIsRefusedEvenToResume) {
  const SimpleRun first(dir);
  EXPECT_THAT([&] { Writer(dir, {.resume = true}); }, fails_with("being written"));
}

TEST_F(TrialTest, AnUnwritablePlaceAndAPathThatIsNoTrialAreNamed) {
  std::ofstream(root / "file") << "text";
  EXPECT_THAT([&] { Writer{root / "file" / "trial"}; },
              fails_with("cannot write to", "Not a directory"));
  EXPECT_THAT([&] { Trial{dir}; }, fails_with("is not a trial", "No such file"));
  EXPECT_THAT([&] { Trial{root}; }, fails_with("is not a trial", "no worker folder"));
  EXPECT_EQ(content_of(root / "file"), "text");
}

TEST_F(TrialTest, ResumingCarriesOnTheNumbering) {
  write_finished(3);
  SimpleRun run(dir, {.resume = true});
  run.steps(3, 5);
  run.writer.close(run.counters);
  EXPECT_EQ(means(Trial(dir), Mode::train), up_to(5));
}

TEST_F(TrialTest, RewindingHidesLaterStepsAndDeletesNothing) {
  {
    SimpleRun run(dir);
    run.steps(0, 2);
    run.step(50, Mode::eval);
    run.step(-1);
    run.step(-1, Mode::eval);
    run.writer.flush();
  }
  const auto before = files_in(attempt);
  SimpleRun run(dir, {.resume = true});
  run.counters = run.writer.rewind(2);
  run.steps(2, 4);
  run.step(51, Mode::eval);
  run.writer.close(run.counters);

  const Trial trial(dir);
  EXPECT_EQ(trial.state(), TrialState::finished);
  EXPECT_THAT(means(trial), ElementsAre(0, 1, 50, 2, 3, 51));
  EXPECT_THAT(trial.steps(Mode::eval), ElementsAre(0, 1));
  EXPECT_EQ(to_doubles(trial.tensor("w").value(2, Mode::train).view())[0], 2);
  EXPECT_EQ(files_in(attempt), before);
}

TEST_F(TrialTest, EachWorkerHasItsOwnFolder) {
  for (const int rank : {10, 2}) {
    SimpleRun run(dir, {.worker = "worker_" + std::to_string(rank)});
    run.step(static_cast<float>(rank));
    run.writer.close(run.counters);
  }
  const Trial trial(dir);
  EXPECT_THAT(trial.workers(), ElementsAre("worker_2", "worker_10"));
  EXPECT_THAT(trial.tensor("w").workers(0), ElementsAre("worker_2", "worker_10"));
  EXPECT_EQ(trial.tensor("w").reduction_value(0, Statistic::min), 2);
  EXPECT_EQ(trial.tensor("w").reduction_value(0, Statistic::min, Mode::train, "worker_10"), 10);
}

TEST_F(TrialTest, AFailedWriteLeavesAGapAndTheWriterCarriesOn) {
  SimpleRun run(dir);
  create_directories(attempt / "values_000000.h5" / "in the way");
  run.steps(0, 2);
  run.writer.flush();
  run.step(2);
  EXPECT_THAT(run.writer.close(run.counters), HasSubstr("values_000000.h5"));

  const Trial trial(dir);
  EXPECT_EQ(means(trial), up_to(3));
  EXPECT_THROW(trial.tensor("w").value(1), TensorUnavailableForStep);
  EXPECT_EQ(to_doubles(trial.tensor("w").value(2).view())[0], 2);
  ASSERT_EQ(trial.notes().size(), 1);
  EXPECT_EQ(trial.notes()[0].counters[Mode::global], 0);
  EXPECT_EQ(trial.notes()[0].last_step, 1);
}

}  // namespace
}  // namespace tensortap
