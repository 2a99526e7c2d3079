#include <tensortap/gtest.hpp>

#include <gtest/gtest-spi.h>

#include <cmath>
#include <fstream>

#include <tensortap/diff.hpp>

#include "synthetic_trial.hpp"

namespace tensortap {
namespace {

using enum RuleStatus;

const TensorInfo weight{"w", Role::weight};
const TensorInfo gradient{"gradient/w", Role::gradient, "w"};
const TensorInfo loss{"loss", Role::loss};

TEST(AssertionSyntax, ReadsEveryPartWhateverTheSpacing) {
  for (const char* text :
       {"last(losses:abs_max)>=-1e-3", " last ( losses : abs_max )\t>= -.001\r"}) {
    const Assertion assertion = Assertion::parse(text);
    EXPECT_EQ(assertion.aggregate, Assertion::Aggregate::last);
    EXPECT_EQ(assertion.selector, "losses");
    EXPECT_EQ(assertion.statistic, Quantity(Statistic::abs_max));
    EXPECT_EQ(assertion.comparison, Assertion::Comparison::greater_equal);
    EXPECT_EQ(assertion.bound, -0.001);
  }
}

TEST(AssertionSyntax, NamesMayHoldAnyCharacter) {
  for (const std::string name :
       {"dense/kernel:0", "a < b", "max(x)", "f(x:l2) == 1", "=1+1", "a\nb", "\"q\", #1", "/"}) {
    EXPECT_EQ(Assertion::parse(name + ":l2 < 1").selector, name);
    EXPECT_EQ(Assertion::parse("min(" + name + ":l2) < 1").selector, name);
  }
  EXPECT_TRUE(Assertion::parse("/(?<!x)a:0$/:l2 < 1").selects({"b/a:0"}));
}

TEST(AssertionSyntax, MistakesAreNamed) {
  for (const auto& [text, cause] :
       std::map<std::string, std::string>{{"", "expected a comparison"},
                                          {"<", "expected a number"},
                                          {"w < 1", "SELECTOR:STAT"},
                                          {":l2 < 1", "SELECTOR:STAT"},
                                          {"w:l2 = 1", "unknown comparison '='"},
                                          {"w:l2 < 0,5", "not '0,5'"},
                                          {"w:l2 < +-1", "not '+-1'"},
                                          {"w:l2 < 1e999", "not '1e999'"},
                                          {"w:l2 != nan", "nan_count"},
                                          {"w:weight_norm < 1", "is of the whole model"},
                                          {"w:maen < 1", "did you mean 'mean'"},
                                          {"lats(w:l2) < 1", "did you mean 'last'"},
                                          {"/(/:l2 < 1", "is broken"}}) {
    EXPECT_THAT([&text = text] { Assertion::parse(text); }, fails_with<ConfigError>(text, cause));
  }
}

TEST(AssertionSyntax, ComparisonsMeanWhatTheySayAndNaNFailsThemAll) {
  for (const auto& [sign, expected] : std::map<std::string, std::string>{{"<", "1000"},
                                                                         {"<=", "1100"},
                                                                         {">", "0010"},
                                                                         {">=", "0110"},
                                                                         {"==", "0100"},
                                                                         {"!=", "1010"}}) {
    std::string outcomes;
    for (const double value : {0.0F, 1.0F, 2.0F, NAN})
      outcomes += Assertion::parse("w:l2" + sign + "1").allows(value) ? '1' : '0';
    EXPECT_EQ(outcomes, expected) << sign;
  }
}

TEST(StepRanges, ReadLikeSlices) {
  const auto ends = [](const char* text) {
    const StepRange range = parse_step_range(text);
    return std::vector{range.begin, range.end};
  };
  EXPECT_THAT(ends("2:5"), ElementsAre(2, 5));
  EXPECT_THAT(ends(":5"), ElementsAre(0, 5));
  EXPECT_THAT(ends("2:"), ElementsAre(2, StepRange().end));
  EXPECT_THAT(ends("7"), ElementsAre(7, 8));
  for (const char* text : {"", "5:5", "5:2", "-1:", "a:b", "1:2:3", "9223372036854775807"})
    EXPECT_THAT([&] { ends(text); }, fails_with<ConfigError>("no range of steps"));
}

class Assertions : public InTemporaryDirectory {
 protected:
  /// The gradient's norm is 5 times the step, and the loss goes 10, 9, 8 and so on.
  static void train(SyntheticWorker& worker, int steps) {
    worker.steps(steps, [&](float step) {
      worker.add(weight, floats({1, 0}));
      worker.add(loss, floats({10 - step}));
      worker.add(gradient, floats({3 * step, 4 * step}));
    });
  }

  void write_ten_steps() {
    SyntheticWorker worker(dir);
    train(worker, 10);
    worker.close();
  }

  AssertionResult result(const std::string& text, const Scope& scope = {}) {
    return check(Trial(dir), text, scope);
  }
  RuleStatus status(const std::string& text, const Scope& scope = {}) {
    return result(text, scope).status();
  }

  std::vector<std::string> read(const std::string& content) {
    std::ofstream(root / "checks.txt") << content;
    std::vector<std::string> texts;
    std::ranges::transform(read_assertions(root / "checks.txt"), std::back_inserter(texts),
                           &Assertion::text);
    return texts;
  }
};

TEST_F(Assertions, FilesMayHaveAByteOrderMarkAnyLineEndsAndComments) {
  EXPECT_THAT(read("\xef\xbb\xbfw:l2 < 1\r\n\r\n  # w:l2 < 2\r\ta #1:l2 < 3  # x:l2 < 4\nb:l2<5#"),
              ElementsAre("w:l2 < 1", "a #1:l2 < 3", "b:l2<5"));
  EXPECT_THAT(read("gradient_norm < 1 # x\nmax(weight_norm)<2#"),
              ElementsAre("gradient_norm < 1", "max(weight_norm)<2"));
  EXPECT_THAT([&] { read("w:l2 < 1\r\n\r\nw:l2\r\n"); }, fails_with("checks.txt, line 3"));
  EXPECT_THAT([&] { read("# nothing\n"); }, fails_with("holds no assertion"));
  EXPECT_THAT([&] { read(std::string("\xff\xfew\0", 4)); }, fails_with("save it as UTF-8"));
  EXPECT_THAT([&] { read_assertions(root / "absent"); }, fails_with("absent", "No such file"));
}

TEST_F(Assertions, AFailureNamesItsFirstPlaceAndValue) {
  write_ten_steps();
  const AssertionResult found = result("gradients:max < 20");
  EXPECT_THAT(found.details(), ElementsAre("gradient/w:max is 20 at TRAIN step 5 on worker_0",
                                           "5 of 10 values hold"));
  EXPECT_EQ(found.status(), fired);
  EXPECT_EQ(status("gradients:max < 20", {.steps = {0, 5}}), passed);
  EXPECT_EQ(result("/w$/:count == 2").checked, 20);
}

TEST_F(Assertions, AggregatesGoOverTheChosenSteps) {
  write_ten_steps();
  const Trial trial(dir);
  for (const char* text : {"first(loss:mean) == 8", "last(losses:mean) == 5", "min(loss:mean) == 5",
                           "max(loss:mean) == 8", "mean(loss:mean) == 6.5"}) {
    EXPECT_THAT(trial, satisfies(text, {.steps = {2, 6}}));
    EXPECT_THAT(trial, Not(satisfies(text)));
  }
  EXPECT_EQ(result("max(gradients:max) < 0").violations.at(0).step.mode_step(), 9);
}

TEST_F(Assertions, ANaNInTheMiddleSpoilsEveryAggregateThatCoversIt) {
  SyntheticWorker worker(dir);
  worker.steps(3, [&](float step) { worker.add(loss, floats({step == 1 ? NAN : 1})); }).close();
  for (const std::string aggregate : {"min", "max", "mean"})
    EXPECT_EQ(result(aggregate + "(loss:mean) != 7").violations.at(0).step.mode_step(), 1);
  EXPECT_EQ(status("last(loss:mean) == 1"), passed);
}

TEST_F(Assertions, StepsCountWithinTheModeAndEachWorkerIsJudgedAlone) {
  for (const int rank : {0, 1}) {
    SyntheticWorker worker(dir, {"worker_" + std::to_string(rank)});
    train(worker, 10);
    worker.steps(
        3, [&](float step) { worker.add(loss, floats({step * (1.0F - rank)})); }, Mode::eval);
    worker.close();
  }
  EXPECT_EQ(status("loss:mean <= 1", {Mode::eval, {0, 2}}), passed);
  EXPECT_EQ(status("last(loss:mean) == 0", {.worker = "worker_1"}), passed);
  EXPECT_THAT(result("last(loss:mean) == 0").details(),
              ElementsAre("loss:mean is 2 at EVAL step 2 on worker_0", "1 of 2 values hold"));
  EXPECT_THAT([&] { status("w:l2 < 9", {.worker = "worker_2"}); }, fails_with("unknown worker"));
}

TEST_F(Assertions, NothingNeverPasses) {
  write_ten_steps();
  EXPECT_THAT(result("gradient/v:l2 < 1").obstacle, HasSubstr("did you mean 'gradient/w'"));
  for (const char* text : {"gradient/v:l2 < 1", "/relu/:l2 < 1", "buffers:l2 < 1", "w:prod < 1"})
    EXPECT_EQ(status(text), not_evaluated) << text;
  EXPECT_EQ(status("w:l2 < 9", {.steps = {10, 20}}), not_evaluated);
  EXPECT_EQ(status("w:l2 < 9", {Mode::eval}), not_evaluated);
}

TEST_F(Assertions, GradientsOfSkippedStepsAreLeftOutAndCounted) {
  SyntheticWorker worker(dir);
  worker.steps(5, [&](float step) {
    if (step < 2) worker.batch.step.update = Update::skipped;
    worker.add(gradient, floats({step < 2 ? INFINITY : 1}));
    worker.add(loss, floats({step}));
  });
  worker.close();
  EXPECT_THAT(result("gradients:l2 < 2").details(),
              ElementsAre("3 of 3 values hold", HasSubstr("2 gradients left out")));
  EXPECT_EQ(status("gradients:l2 < 2", {.steps = {0, 2}}), not_evaluated);
  EXPECT_EQ(status("loss:mean > 0"), fired);
}

TEST_F(Assertions, AGapBlocksTheRangesThatItTouches) {
  SyntheticWorker worker(dir);
  train(worker, 4);
  worker.gap(2);
  worker.steps(2, [](float /*step*/) {});
  train(worker, 4);
  worker.close();
  EXPECT_THAT(result("w:l2 < 9").obstacle, HasSubstr("gap at TRAIN step 4"));
  EXPECT_EQ(status("w:l2 < 9", {.steps = {0, 4}}), passed);
  EXPECT_EQ(status("w:l2 < 9", {.steps = {0, 5}}), not_evaluated);
  EXPECT_EQ(status("w:l2 < 9", {.steps = {5, 10}}), not_evaluated);
  EXPECT_EQ(status("w:l2 < 9", {.steps = {6, 10}}), passed);
  EXPECT_EQ(status("w:l2 > 9"), fired);
}

TEST_F(Assertions, AnUnfinishedTrialPassesOnlyWhereEveryWorkerHasBeen) {
  SyntheticWorker running(dir);
  train(running, 10);
  {
    SyntheticWorker dead(dir, {"worker_1"});
    train(dead, 6);
  }
  EXPECT_THAT(result("w:l2 < 9").obstacle, HasSubstr("worker_0 is running"));
  EXPECT_THAT(result("w:l2 < 9", {.steps = {0, 7}}).obstacle, HasSubstr("worker_1 is interrupted"));
  EXPECT_EQ(status("w:l2 < 9", {.steps = {0, 6}}), passed);
  EXPECT_EQ(status("w:l2 < 9", {.steps = {0, 10}, .worker = "worker_0"}), passed);
  EXPECT_EQ(status("w:l2 > 9"), fired);
}

TEST_F(Assertions, AWorkerThatHasYetToStartHoldsThemBack) {
  SyntheticWorker early(dir, {.writers = 2});
  train(early, 10);
  EXPECT_EQ(status("w:l2 < 9", {.steps = {0, 5}}), not_evaluated);
}

TEST_F(Assertions, ShardsAreJudgedTogetherAndAMissingOneNeverPasses) {
  for (const int rank : {0, 1}) {
    SyntheticWorker worker(dir, {"worker_" + std::to_string(rank)});
    worker.steps(3 - rank, [&](float /*step*/) { worker.add_shard(weight, floats({3}), rank, 2); });
    worker.close();
  }
  EXPECT_EQ(status("w:l1 == 6", {.steps = {0, 2}}), passed);
  EXPECT_THAT(result("w:l1 == 6").obstacle, HasSubstr("lacks a shard"));
  EXPECT_EQ(result("w:l1 == 6").failed, 0);
  EXPECT_EQ(status("weight_norm > 4.2", {.steps = {0, 2}}), passed);
  EXPECT_EQ(status("weight_norm > 4.2"), not_evaluated);
  EXPECT_EQ(status("w:l1 == 3", {.worker = "worker_1"}), passed);
}

TEST_F(Assertions, ImportedStatisticsAreJudgedIfTheyWereKept) {
  SyntheticWorker worker(dir);
  worker.steps(2, [&](float step) { worker.add_imported(weight, Statistic::max, step); });
  worker.close();
  EXPECT_EQ(status("w:max <= 1"), passed);
  EXPECT_EQ(status("w:max < 1"), fired);
  EXPECT_EQ(status("w:nan_count == 0"), not_evaluated);
}

TEST_F(Assertions, AStepThatWasCutShortBlocksTheRangesThatHaveIt) {
  SyntheticWorker worker(dir);
  train(worker, 4);
  worker.steps(1, [&](float /*step*/) {
    worker.add(weight, floats({1, 0}));
    worker.batch.step.complete = 0;
  });
  worker.close();
  EXPECT_THAT(result("loss:mean > 0").obstacle,
              HasSubstr("TRAIN step 4 on worker_0 was cut short"));
  EXPECT_EQ(status("loss:mean > 0", {.steps = {0, 4}}), passed);
  EXPECT_EQ(status("w:l2 > 9"), fired);
}

TEST_F(Assertions, AMissingWorkerBlocksThemUnlessAnotherIsPicked) {
  SyntheticWorker worker(dir, {.writers = 2, .world_size = 2});
  train(worker, 3);
  worker.close();
  EXPECT_THAT(result("w:l2 < 9").obstacle, HasSubstr("lacks worker_1"));
  EXPECT_EQ(status("w:l2 < 9", {.worker = "worker_0"}), passed);
  EXPECT_THAT(diff(Trial(dir), Trial(dir)).obstacle, HasSubstr("lacks worker_1"));
}

TEST_F(Assertions, ThinnedStatisticsBlockTheStepsThatLostSome) {
  SyntheticWorker worker(dir, {.max_bytes = 200'000});
  for (int round = 0; round < 60; ++round) train(worker, 100);
  worker.writer.close(worker.counters);
  EXPECT_THAT(result("w:l2 < 9").obstacle, HasSubstr("thinned"));
  EXPECT_EQ(status("w:l2 < 9", {.steps = {0, 10}}), passed);
}

TEST_F(Assertions, ATrialWithoutTensorsNeverPasses) {
  SyntheticWorker(dir).steps(3, [](float /*step*/) {}).close();
  for (const char* text : {"all:nan_count == 0", "gradient_norm < 1"})
    EXPECT_EQ(result(text).obstacle, "the trial has no tensors");
}

TEST_F(Assertions, WithheldStatisticsAreLeftOutAndTheirNaNsStillCount) {
  SyntheticWorker worker(dir);
  worker.steps(4, [&](float step) {
    worker.add({"x"}, floats({step == 3 ? NAN : 5})).flags = step < 2 ? 0 : Record::counts_only;
    worker.add({"y"}, floats({5})).flags = Record::counts_only;
  });
  worker.close();
  EXPECT_THAT(
      result("x:max == 5").details(),
      ElementsAre("2 of 2 values hold", "2 values left out, whose statistics were withheld"));
  EXPECT_THAT(result("x:rms == 5", {.steps = {2, 4}}).obstacle, HasSubstr("was withheld"));
  EXPECT_THAT(result("/x|y/:max == 5").obstacle, HasSubstr("the max of 'y' was withheld"));
  EXPECT_EQ(status("y:nan_count == 0"), passed);
  EXPECT_EQ(result("x:nan_count == 0").violations.at(0).step.mode_step(), 3);
  EXPECT_THAT(Trial(dir).tensor("x").series(Statistic::max).steps, ElementsAre(0, 1));
  EXPECT_THAT([&] { Trial(dir).tensor("x").reduction_value(2, Statistic::max); },
              fails_with<TensorUnavailableForStep>("was withheld"));
}

TEST_F(Assertions, TheModelsNormsCanBeNamedInEveryNaturalWay) {
  write_ten_steps();
  for (const std::string subject :
       {"gradient_norm", "max(gradient_norm)", "last( gradient_norm )", "model:gradient_norm",
        "gradient_norm:max", "max(gradient_norm:mean)"}) {
    EXPECT_EQ(status(subject + " < 45.01"), passed) << subject;
    EXPECT_NEAR(result(subject + " < 44.99").violations.at(0).value, 45, 1e-5) << subject;
  }
  EXPECT_THAT(result("weight_norm > 2").details()[0],
              "weight_norm is 1 at TRAIN step 0 on worker_0");
  EXPECT_THAT(result("gradient_norm < 1", {Mode::eval}).obstacle, HasSubstr("were not saved"));
}

TEST_F(Assertions, TheGradientNormIsUnscaledByAGuessedScaleAndKeepsItsNaNs) {
  SyntheticWorker worker(dir);
  worker.steps(3, [&](float step) {
    if (step == 1) worker.batch.step.update = Update::skipped;
    worker.add(gradient, floats({3072, step == 0 ? 4096 : NAN}));
    worker.add({"optimizer/guessed_loss_scale", Role::loss_scale}, floats({1024}));
  });
  worker.close();
  EXPECT_THAT(result("gradient_norm == 5").details(),
              ElementsAre("gradient_norm is nan at TRAIN step 2 on worker_0", "1 of 2 values hold",
                          HasSubstr("1 gradients left out")));
}

TEST_F(Assertions, AnUpdateRatioIsOverTheSizeBeforeTheUpdate) {
  SyntheticWorker worker(dir);
  const auto add = [&](float value, std::optional<double> update) {
    worker.add(weight, floats({value}));
    if (update) worker.measure(MeasurementKind::update_size, {*update});
  };
  worker.steps(1, [&](float /*step*/) { add(4, {}); });
  worker.steps(1, [&](float /*step*/) { add(5, {}); }, Mode::eval);
  worker.steps(2, [&](float step) { add(5, step == 1 ? std::optional(1) : std::nullopt); }).close();
  EXPECT_THAT(result("w:update_ratio == 0.25", {Mode::train, {1, 3}}).details(),
              ElementsAre("1 of 1 values hold"));
  EXPECT_THAT(result("w:update_ratio < 1", {Mode::train, {2, 3}}).obstacle,
              HasSubstr("was not measured"));
}

TEST_F(Assertions, DamageThrows) {
  write_ten_steps();
  resize_file(dir / "worker_0/attempt_000000/stats_000000.h5", 100);
  EXPECT_THAT([&] { status("w:l2 < 9"); }, fails_with<DamagedTrial>("stats_000000.h5"));
}

TEST_F(Assertions, TheMatcherExplainsAFailureAndCannotBeNegatedIntoAPass) {
  write_ten_steps();
  EXPECT_NONFATAL_FAILURE(EXPECT_THAT(Trial(dir), satisfies("loss:mean > 1")),
                          "loss:mean is 1 at TRAIN step 9 on worker_0");
  EXPECT_THAT([&] { testing::Value(Trial(dir), Not(satisfies("/relu/:l2 < 1"))); },
              fails_with("matches no saved tensor"));
}

}  // namespace
}  // namespace tensortap
