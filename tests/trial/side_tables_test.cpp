// Measurements, facts and restated steps, each read from a journal and from a stats file.

#include <cmath>

#include "trial/simple_run.hpp"

namespace tensortap {
namespace {

using enum MeasurementKind;
using testing::DoubleEq;

/// The parameter says whether the writer is closed, and its journal sealed, before reading.
class SideTables : public TrialTest, public testing::WithParamInterface<bool> {
 protected:
  SideTables() {
    writer.define(0, {.name = "w", .role = Role::weight, .learning_rate = "optimizer/lr"});
    writer.define(1, {"loss", Role::loss});
  }

  static Record record(uint32_t tensor, uint32_t part, const std::vector<float>& values) {
    return {.tensor = tensor,
            .order = tensor,
            .part = part,
            .stats = compute_stats(floats(values).view())};
  }
  static Step step(int64_t number, uint8_t complete = 1) {
    return {.counters = {{number, number}}, .mode = Mode::train, .complete = complete};
  }
  void save(const StepBatch& batch) {
    writer.append(batch);
    writer.flush();
  }
  Trial read(int64_t steps) {
    writer.flush();
    if (GetParam()) writer.close({{steps, steps}});
    return Trial(dir);
  }

  Writer writer{dir, {.segment_records = 8}};
};

TEST_P(SideTables, EachRecordGetsItsOwnMeasurementsAcrossFiles) {
  const auto later_kind = static_cast<MeasurementKind>(900);
  for (int n = 0; n < 11; ++n) {
    StepBatch batch{step(n), {record(1, 0, {1}), record(0, 0, {1, 2})}};
    if (n % 3 == 1) batch.measurements = {{1, {later_kind, {7, 8}}}, {1, {update_size, {n / 4.0}}}};
    save(batch);
  }
  const Trial trial = read(11);
  EXPECT_EQ(trial.tensor("w").info().learning_rate, "optimizer/lr");
  int n = 0;
  for (StepReader reader(trial); reader.next(); ++n) {
    const auto values = reader.measurement(reader.records()[0], update_size);
    EXPECT_EQ(std::vector(values.begin(), values.end()),
              n % 3 == 1 ? std::vector{n / 4.0} : std::vector<double>());
    EXPECT_THAT(reader.measurement(reader.records()[0], inactive_units), IsEmpty());
    EXPECT_THAT(reader.measurement(reader.records()[1], update_size), IsEmpty());
  }
  EXPECT_EQ(n, 11);
}

TEST_P(SideTables, PartsAreMergedByTheirSizes) {
  save({step(0),
        {record(0, 0, {5}), record(0, 1, {1}), record(0, 2, {1, 1, 1})},
        {},
        {{1, {update_size, {4}}},
         {2, {update_size, {2}}},
         {1, {inactive_units, std::vector(8, 1.0)}},
         {2, {inactive_units, std::vector(8, 0.0)}}}});
  StepReader reader(read(1));
  ASSERT_TRUE(reader.next());
  EXPECT_THAT(reader.measurement(reader.records()[0], update_size),
              ElementsAre(DoubleEq(std::sqrt(7.0))));
  EXPECT_EQ(share_less_active_than(reader.measurement(reader.records()[0], inactive_units), 0.1),
            0.25);
}

TEST_P(SideTables, APartWithCountsAloneAddsOnlyItsNonFiniteElements) {
  const Record withheld{.flags = Record::counts_only,
                        .stats = {.count = 10, .nan_count = 1, .min = NAN, .sum = NAN}};
  save({step(0), {withheld, record(0, 1, {1, 3})}});
  const Stats stats = read(1).tensor("w").sample(0).stats;
  EXPECT_EQ(stats.count, 3);
  EXPECT_EQ(stats.nan_count, 1);
  EXPECT_EQ(stats.finite(Statistic::mean), 2);
  EXPECT_EQ(stats.min, 1);
}

TEST_P(SideTables, AnOpenStepIsRestatedAndItsRecordsReplaced) {
  Step open = step(0, 0);
  open.mode = Mode::global;
  save({open, {record(0, 0, {1}), record(0, 1, {2})}, {}, {{0, {update_size, {9}}}}});
  writer.append({open, {record(1, 0, {3})}});
  writer.append({open, {record(1, 0, {4}), record(0, 0, {5})}, {}, {{1, {update_size, {6}}}}});
  writer.flush();
  writer.append({step(0), {record(0, 0, {10})}});
  save({step(1), {record(0, 0, {20})}});

  const Trial trial = read(2);
  EXPECT_THAT(trial.steps(Mode::train), ElementsAre(0, 1));
  EXPECT_THAT(trial.tensor("w").series(Statistic::sum).values, ElementsAre(12, 20));
  EXPECT_THAT(trial.tensor("loss").series(Statistic::sum).values, ElementsAre(4));
  StepReader reader(trial);
  ASSERT_TRUE(reader.next());
  EXPECT_THAT(reader.measurement(reader.records()[0], update_size), ElementsAre(6));
}

TEST_P(SideTables, FactsComeBackAsTheyWereStated) {
  const Fact stated{"exception",
                    "fc",
                    {{"type", "Error\n\"x\""}, {"low", -double{INFINITY}}, {"scale", 0.1}},
                    "train.py:4",
                    "loss.backward()",
                    Mode::train,
                    {{3, 3}}};
  for (int n = 0; n < 20; ++n) {
    if (n == 3) writer.state(stated);
    writer.state({.kind = "each_step", .values = {{"x", double{NAN}}}, .counters = {{n, n}}});
    save({step(n), {record(0, 0, {1})}});
  }
  const std::vector<Fact> facts = read(20).facts();
  ASSERT_EQ(facts.size(), 21);
  const auto fields = [](const Fact& f) {
    return std::tie(f.kind, f.subject, f.values, f.location, f.source_line, f.mode,
                    f.counters.by_mode);
  };
  EXPECT_EQ(fields(facts[3]), fields(stated));
  EXPECT_EQ(facts[3].worker, "worker_0");
  EXPECT_FALSE(facts[3].from_earlier_attempt);
  EXPECT_EQ(facts[20].counters[Mode::train], 19);
  EXPECT_TRUE(std::isnan(std::get<double>(facts[20].values.at("x"))));
}

INSTANTIATE_TEST_SUITE_P(, SideTables, testing::Bool());

TEST_F(TrialTest, AStepReaderWaitsForAnOpenStepUnlessItsLossIsNotFinite) {
  Writer writer(dir);
  writer.define(0, {"loss", Role::loss});
  Trial trial(dir);
  StepReader reader(trial);
  const auto save_and_read = [&](int64_t step, uint8_t complete, float loss) {
    writer.append({{.counters = {{step}}, .complete = complete},
                   {{.stats = compute_stats(floats({loss}).view())}}});
    writer.flush();
    trial.refresh();
    return reader.next();
  };
  EXPECT_FALSE(save_and_read(0, 0, 1));
  ASSERT_TRUE(save_and_read(0, 1, 2));
  EXPECT_EQ(reader.records()[0].stats.max, 2);
  ASSERT_TRUE(save_and_read(1, 0, NAN));
  EXPECT_EQ(reader.records()[0].stats.nan_count, 1);
}

}  // namespace
}  // namespace tensortap
