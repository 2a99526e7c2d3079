#include <tensortap/diff.hpp>

#include <cmath>

#include "synthetic_trial.hpp"

namespace tensortap {
namespace {

using enum RuleStatus;

const TensorInfo z{"z", Role::weight};
const TensorInfo a{"a", Role::layer_output};

class Diffs : public InTemporaryDirectory {
 protected:
  using Script = std::function<void(SyntheticWorker&)>;

  /// `z` comes before `a`. From step `from` on, both move by a quarter at each step.
  static Script drifting(int steps, float from = INFINITY, Mode mode = Mode::train) {
    return [=](SyntheticWorker& worker) {
      const auto fill = [&](float step) {
        for (const TensorInfo& info : {z, a})
          worker.add(info, floats({step, 100, std::max(step - from + 1, 0.0F) / 4}));
      };
      worker.steps(steps, fill, mode);
    };
  }

  static Script all_of(const std::vector<Script>& scripts) {
    return [=](SyntheticWorker& worker) {
      for (const Script& script : scripts) script(worker);
    };
  }

  /// Adds a worker to both trials, with small files so that steps cross them.
  void write(const Script& first, const Script& second, const std::string& name = "worker_0") {
    for (const auto& [path, script] : {std::pair(dir, first), std::pair(other, second)}) {
      if (!script) continue;
      SyntheticWorker worker(path, {.worker = name, .segment_records = 14});
      script(worker);
      worker.close();
    }
  }

  Diff compare(const DiffOptions& options = {}) { return diff(Trial(dir), Trial(other), options); }

  /// Each difference as "tensor basis place".
  std::vector<std::string> places(const DiffOptions& options = {}) {
    std::vector<std::string> lines;
    for (const Difference& each : compare(options).differences) {
      lines.push_back(each.tensor + " " + std::string(to_string(each.basis)) + " " +
                      describe_place(each.step, each.worker));
    }
    return lines;
  }

  /// The message on one pair of tensors, or "" if they agree.
  std::string verdict(const Array& x, const Array& y, bool whole,
                      std::optional<Tolerance> allowed) {
    remove_all(root / "runs");
    const auto once = [&](const Array& array) {
      return [&](SyntheticWorker& worker) {
        worker.steps(1, [&](float /*step*/) { worker.add(z, array, whole); });
      };
    };
    write(once(x), once(y));
    const Diff found = compare({allowed});
    return found.status() == passed ? "" : found.differences.at(0).message;
  }

  std::filesystem::path other = root / "runs" / "other";
};

TEST_F(Diffs, EqualRunsPass) {
  write(drifting(20), drifting(20));
  EXPECT_EQ(compare().status(), passed);
  EXPECT_THAT(compare().compared, ElementsAre(std::pair(Basis::checksum, 40)));
}

TEST_F(Diffs, TheFirstDifferenceGoesByStepThenExecutionOverAllWorkers) {
  write(drifting(20), drifting(20, 9));
  write(drifting(20), drifting(20, 5), "worker_1");
  EXPECT_THAT(places(), ElementsAre("z checksum TRAIN step 5 on worker_1",
                                    "a checksum TRAIN step 5 on worker_1"));
  std::map<int64_t, double> growth;
  for (const Growth& row : compare().growth) growth[row.step.mode_step()] = row.relative;
  // The third element is the minimum, and the largest magnitude is 100.
  const auto at = [](int step) {
    return testing::Pair(step, testing::DoubleEq((step - 4) / 400.0));
  };
  EXPECT_THAT(growth, ElementsAre(at(5), at(6), at(7), at(9), at(13), at(19)));
  EXPECT_EQ(compare({.scope = {.steps = {0, 5}}}).status(), passed);
  EXPECT_THAT(places({.scope = {.worker = "worker_0", .regex = {Pattern("a")}}}),
              ElementsAre("a checksum TRAIN step 9 on worker_0"));
}

TEST_F(Diffs, StepsLineUpWithinTheirModeHoweverTheModesAlternate) {
  const Script evaluate = drifting(3, INFINITY, Mode::eval);
  write(all_of({drifting(10), evaluate, drifting(10), evaluate}),
        all_of({evaluate, drifting(20, 17), evaluate}));
  EXPECT_THAT(places(), ElementsAre("z checksum TRAIN step 17 on worker_0", HasSubstr("a ")));
  EXPECT_THAT(compare().compared, ElementsAre(std::pair(Basis::checksum, 52)));
  EXPECT_EQ(compare({.scope = {Mode::eval}}).status(), passed);
}

TEST_F(Diffs, WhatOnlyOneHasDiffersAndComesLast) {
  const Script lacks_a = [](SyntheticWorker& worker) {
    worker.steps(1, [&](float step) { worker.add(z, floats({step, 100, 0})); });
  };
  write(all_of({lacks_a, drifting(9)}), drifting(12, 8));
  write(drifting(1), nullptr, "worker_1");
  EXPECT_THAT(places(),
              ElementsAre(HasSubstr("z checksum TRAIN step 8"), HasSubstr("a checksum"),
                          " missing TRAIN step 0 on worker_1", "a missing TRAIN step 0 on worker_0",
                          " missing TRAIN step 10 on worker_0"));
  EXPECT_EQ(compare({.scope = {.steps = {0, 8}}}).status(), fired);
  EXPECT_EQ(compare({.common = true, .scope = {.steps = {0, 8}}}).status(), passed);
}

TEST_F(Diffs, NothingInCommonNeverPasses) {
  write(drifting(3), drifting(3, INFINITY, Mode::eval));
  EXPECT_EQ(compare().status(), not_evaluated);
  EXPECT_EQ(compare({.common = true}).status(), not_evaluated);
}

TEST_F(Diffs, AGapNeverPasses) {
  write(drifting(6), all_of({drifting(3), [](auto& worker) { worker.gap(1); }, drifting(3)}));
  EXPECT_THAT(compare().obstacle, HasSubstr("other has a gap at TRAIN step 3"));
  EXPECT_EQ(compare().status(), not_evaluated);
}

TEST_F(Diffs, AStepThatWasCutShortNeverPassesAndItsLostPartsAreNoDifference) {
  const auto parts = [](int count) -> Script {
    return [=](SyntheticWorker& worker) {
      worker.steps(1, [&](float /*step*/) {
        for (int part = 0; part < count; ++part) worker.add(a, floats({1}));
        worker.batch.step.complete = count == 2 ? 1 : 0;
      });
    };
  };
  write(all_of({drifting(3), parts(2)}), all_of({drifting(3), parts(1)}));
  EXPECT_EQ(compare().status(), not_evaluated);
  EXPECT_THAT(compare().obstacle, HasSubstr("other, TRAIN step 3 on worker_0 was cut short"));
  EXPECT_EQ(compare({.scope = {.steps = {0, 3}}}).status(), passed);
}

TEST_F(Diffs, WithheldStatisticsAreLeftOutButTheirNaNsAreCompared) {
  const auto generate = [](float last) -> Script {
    return [=](SyntheticWorker& worker) {
      worker.steps(2, [&](float step) {
        worker.add(a, floats({step == 4 ? last : 1})).flags = Record::counts_only;
      });
    };
  };
  write(all_of({drifting(3), generate(1)}), all_of({drifting(3), generate(NAN)}));
  EXPECT_THAT(places(), ElementsAre("a statistics TRAIN step 4 on worker_0"));
  const Diff early = compare({.scope = {.steps = {0, 4}}});
  EXPECT_EQ(early.status(), passed);
  EXPECT_EQ(early.withheld, 1);
  EXPECT_THAT(compare({.scope = {.steps = {3, 4}}}).obstacle, HasSubstr("'a' was withheld"));
}

TEST_F(Diffs, ShardsAreComparedAsWholeTensorsHoweverTheyAreCut) {
  const auto shard = [](int place, int steps) -> Script {
    return [=](SyntheticWorker& worker) {
      worker.steps(steps, [&](float step) {
        worker.add_shard(z, floats({place == 1 && step >= 20 ? -1 : step}), place, 2);
      });
    };
  };
  const Script whole = [](SyntheticWorker& worker) {
    worker.steps(31, [&](float step) { worker.add(z, floats({step, step})); });
  };
  write(shard(0, 31), whole);
  write(shard(1, 30), nullptr, "worker_1");
  DiffOptions options{Tolerance{1e-6, 0}, true};
  EXPECT_THAT(places(options), ElementsAre("z statistics TRAIN step 20"));
  EXPECT_THAT(compare(options).compared, ElementsAre(std::pair(Basis::statistics, 30)));
  EXPECT_THAT(compare(options).obstacle, HasSubstr("'z' lacks a shard at TRAIN step 30"));
  EXPECT_EQ(diff(Trial(other), Trial(dir), options).differences.at(0).step.mode_step(), 20);
  EXPECT_THAT(compare({.common = true}).differences.at(0).message, HasSubstr("other shards"));
}

TEST_F(Diffs, ImportedStatisticsNeverPass) {
  const Script imported = [](SyntheticWorker& worker) {
    worker.steps(1, [&](float /*step*/) {
      worker.add(z, floats({1}));
      worker.add_imported(a, Statistic::max, 0);
    });
  };
  write(imported, imported);
  EXPECT_THAT(compare().obstacle, HasSubstr("'a' was imported"));
}

TEST_F(Diffs, AToleranceAppliesToElementsWhereThereAreAny) {
  const Array x = floats({1, 2, 1000, NAN, INFINITY});
  const Array y = floats({1, 2.5, 1001, NAN, INFINITY});
  EXPECT_EQ(verdict(x, y, true, Tolerance{0.1, 0}),
            "z differs, going by its elements: element 1 is 2 against 2.5.");
  EXPECT_EQ(verdict(x, y, true, Tolerance{0.125, 0.1875}), "");
  EXPECT_EQ(verdict(x, y, false, Tolerance{0.1, 0}), "");
  EXPECT_EQ(verdict(x, y, false, Tolerance{0, 0.9}),
            "z differs, going by its statistics: its max is 1000 against 1001.");
}

TEST_F(Diffs, NoToleranceCoversANaNOrAnInfinity) {
  for (const bool whole : {false, true}) {
    for (const float odd : {NAN, INFINITY})
      EXPECT_NE(verdict(floats({1, 2}), floats({1, odd}), whole, Tolerance{9, 9}), "");
  }
}

TEST_F(Diffs, BitsShowWhatStatisticsCannot) {
  EXPECT_THAT(verdict(floats({1, 2}), floats({2, 1}), false, {}), HasSubstr("checksum"));
  const Array i = array_of(DType::complex64, std::vector<float>{0, 1});
  const Array one = array_of(DType::complex64, std::vector<float>{1, 0});
  EXPECT_THAT(verdict(i, one, true, Tolerance{0.1, 0}), HasSubstr("element 0"));
}

TEST_F(Diffs, ShapesMustAgreeAndDtypesUnlessThereIsATolerance) {
  const Array row = floats({1, 2});
  EXPECT_THAT(verdict({row.dtype, {1, 2}, row.bytes}, {row.dtype, {2, 1}, row.bytes}, false, {}),
              AllOf(HasSubstr("shape"), HasSubstr("[1,2]"), HasSubstr("[2,1]")));
  const Array doubles = array_of(DType::float64, std::vector<double>{1, 2});
  EXPECT_THAT(verdict(row, doubles, true, {}), HasSubstr("dtype"));
  EXPECT_EQ(verdict(row, doubles, true, Tolerance()), "");
}

TEST_F(Diffs, TheRuleFiresWhereDiffDoes) {
  write(drifting(20), drifting(15, 5));
  const auto run = [&](const std::string& settings) {
    return analyze(Trial(dir), {RuleChoice::parse("SimilarAcrossRuns:" + settings)});
  };
  const Analysis analysis = run("other_trial=" + other.string());
  ASSERT_EQ(analysis.findings.size(), 1);
  EXPECT_EQ(analysis.findings[0].tensor, "z");
  EXPECT_EQ(analysis.findings[0].step.mode_step(), 5);
  EXPECT_EQ(run("atol=1,other_trial=" + other.string()).findings.at(0).step.mode_step(), 9);
  EXPECT_EQ(run("atol=3,other_trial=" + other.string()).rules.at(0).status, passed);
  EXPECT_EQ(run("").rules.at(0).status, not_evaluated);
}

TEST_F(Diffs, TheRuleKeepsUpWithALiveRunAndNamesTheWorker) {
  write(drifting(20), drifting(20));
  write(nullptr, drifting(20, 12), "worker_1");
  SyntheticWorker live(dir, {.worker = "worker_1", .segment_records = 14});
  Trial trial(dir);
  int rounds = 0;
  const auto write_more = [&] {
    if (++rounds <= 4) drifting(4)(live);
    if (rounds == 4) live.close();
  };
  const Analysis analysis =
      follow(trial, {RuleChoice::parse("similar_across_runs:other_trial=" + other.string())},
             {.waiting = write_more});
  ASSERT_EQ(analysis.findings.size(), 1);
  EXPECT_EQ(describe_place(analysis.findings[0].step, analysis.findings[0].worker),
            "TRAIN step 12 on worker_1");
}

}  // namespace
}  // namespace tensortap
