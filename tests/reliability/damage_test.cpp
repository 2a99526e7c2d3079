#include "scenario.hpp"

namespace tensortap {
namespace {

/// Two workers. The first has an attempt that died in a journal, with a step in two frames, and a
/// finished one that replaced its last step. Every right value is the number of its step.
class Damage : public TrialTest {
 protected:
  Damage() {
    {
      SimpleRun run(dir, {.segment_records = 3});
      run.steps(0, 3);
      const auto part = [&](uint32_t number, float value) {
        const Record record{
            .part = number, .rank = 1, .stats = compute_stats(floats({value}).view())};
        run.writer.append({{.counters = run.counters, .mode = Mode::train},
                           {record},
                           {1},
                           {{0, {MeasurementKind::update_size, {3}}}}});
        run.writer.state({.kind = "part", .counters = run.counters});
        run.writer.flush();
      };
      part(0, 2);
      part(1, 4);
      run.counters = run.counters.after(Mode::train);
      run.writer.append({{.counters = run.counters, .mode = Mode::train}, {{.stats = {1}}}});
      run.writer.flush();
    }
    SimpleRun again(dir, {.resume = true});
    again.counters = again.writer.rewind(4);
    again.writer.define(1, {"measured"});
    again.steps(4, 5);
    again.writer.append({{.counters = {{4, 4}}, .mode = Mode::train},
                         {{.tensor = 1, .order = 1}},
                         {},
                         {{0, {MeasurementKind::update_size, {4}}}}});
    again.writer.state({.kind = "end", .counters = again.counters});
    again.writer.close(again.counters);
    SimpleRun other(dir, {.worker = "worker_1"});
    other.step(100);
    other.writer.close(other.counters);
  }

  /// Returns how many reads failed. Each of those must name `path`, and the rest be right.
  int failed_reads(const fs::path& path) const {
    int failures = 0;
    const auto read = [&](const std::function<void()>& check) {
      try {
        check();
      } catch (const DamagedTrial& error) {
        EXPECT_THAT(error.what(), AllOf(HasSubstr(path.parent_path()), HasSubstr(path.filename())));
        ++failures;
      }
    };
    const Trial trial(dir);
    read([&] { EXPECT_EQ(means(trial), up_to(5)); });
    for (const int step : {0, 1, 2, 3, 4}) {
      read([&] { EXPECT_EQ(trial.tensor("w").reduction_value(step, Statistic::mean), step); });
      if (step != 3)
        read([&] { EXPECT_THAT(elements(trial, step), ElementsAre(step, step, step)); });
    }
    read([&] {
      std::vector<double> seen;
      std::vector<double> measured;
      for (StepReader reader(trial); reader.next();) {
        seen.push_back(reader.records()[0].stats.get(Statistic::mean));
        for (const double value :
             reader.measurement(reader.records().back(), MeasurementKind::update_size))
          measured.push_back(value);
      }
      EXPECT_EQ(seen, up_to(5));
      EXPECT_THAT(measured, ElementsAre(testing::DoubleEq(3), 4));
    });
    read([&] { EXPECT_EQ(trial.facts().size(), 3); });
    EXPECT_EQ(to_doubles(trial.tensor("w").value(0, Mode::global, "worker_1").view())[0], 100);
    return failures;
  }

  void expect_found(const fs::path& path) const {
    failed_reads(path);
    const Verification result = verify_trial(dir);
    ASSERT_EQ(result.damage.size(), 1);
    EXPECT_THAT(result.damage.begin()->second, HasSubstr(path.filename()));
  }

  /// Calls `damage` with each of the first worker's files, and then restores it.
  void for_each_file(const std::function<void(const fs::path&, const std::string&)>& damage) const {
    for (const auto& [path, content] : files_in(dir / "worker_0")) {
      SCOPED_TRACE(path);
      if (!content.empty()) damage(path, content);
      std::ofstream(path) << content;
    }
    EXPECT_EQ(failed_reads({}), 0);
    EXPECT_THAT(verify_trial(dir).damage, IsEmpty());
  }
};

TEST_F(Damage, AFlippedByteGivesTheRightValueOrANamedErrorAndIsAlwaysFound) {
  std::mt19937 random(5);
  for_each_file([&](const fs::path& path, const std::string& content) {
    for (size_t at = 0; at < content.size() && !HasFailure(); at += 1 + random() % rounds(120, 1)) {
      SCOPED_TRACE(at);
      std::string flipped = content;
      flipped[at] = static_cast<char>(flipped[at] ^ static_cast<int>(1 + random() % 255));
      std::ofstream(path) << flipped;
      expect_found(path);
    }
  });
}

TEST_F(Damage, AnHdf5FileThatIsCutShortIsFound) {
  for_each_file([&](const fs::path& path, const std::string& content) {
    if (path.extension() != ".h5") return;
    for (const size_t size :
         {content.size() - 1, content.size() - 8, content.size() / 2, size_t{0}}) {
      resize_file(path, size);
      expect_found(path);
    }
  });
}

TEST_F(Damage, AJournalThatIsCutShortIsFoundOnceARunHasResumedFromIt) {
  const fs::path journal = attempt / "journal_000001.log";
  for (size_t size = file_size(journal); size-- > 0 && !HasFailure(); size -= size % 8) {
    SCOPED_TRACE(size);
    resize_file(journal, size);
    expect_found(journal);
  }
}

TEST_F(Damage, ADeletedFileIsFound) {
  for_each_file([&](const fs::path& path, const std::string& /*content*/) {
    remove(path);
    EXPECT_GT(failed_reads(path), 0);
    expect_found(path);
  });
}

TEST_F(Damage, AMissingAttemptIsNamedAndLaterOnesStayReadable) {
  remove_all(attempt);
  const Trial trial(dir);
  EXPECT_THAT([&] { trial.steps(); }, fails_with<DamagedTrial>(attempt.string(), "missing"));
  EXPECT_THAT(elements(trial, 4), ElementsAre(4, 4, 4));
}

TEST_F(Damage, StepsInOtherFilesStayReadable) {
  resize_file(attempt / "stats_000000.h5", 100);
  const Trial trial(dir);
  EXPECT_THROW(elements(trial, 0), DamagedTrial);
  EXPECT_EQ(trial.tensor("w").reduction_value(3, Statistic::mean), 3);
  EXPECT_THAT(elements(trial, 4), ElementsAre(4, 4, 4));
}

TEST_F(Damage, AFileInThePlaceOfAnotherIsFound) {
  rename(attempt / "journal_000001.log", attempt / "journal_000002.log");
  copy_file(attempt / "stats_000000.h5", attempt / "stats_000001.h5");
  EXPECT_THAT([&] { Trial(dir).steps(); }, fails_with<DamagedTrial>("overlap", "stats_000001.h5"));
  EXPECT_THAT(verify_trial(dir).damage, Not(IsEmpty()));
}

using UnsealedJournal = TrialTest;

TEST_F(UnsealedJournal, LosesNothingAndIsFoundToBeCutShortEvenBetweenFrames) {
  const fs::path journal = attempt / "journal_000000.log";
  SimpleRun run(dir, {.segment_records = 2});
  create_directory(attempt / "stats_000000.h5.tmp");
  run.step(0);
  run.writer.flush();
  const size_t one_step = file_size(journal);
  run.steps(1, 4);
  EXPECT_EQ(run.writer.close(run.counters), "");
  EXPECT_EQ(means(Trial(dir)), up_to(4));
  resize_file(journal, one_step);
  EXPECT_THAT([&] { Trial(dir).steps(); }, fails_with<DamagedTrial>(journal.string(), "cut short"));
}

}  // namespace
}  // namespace tensortap
