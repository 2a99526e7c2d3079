// What the diagnosis makes of facts, of several workers, and of trials that hold too little.

#include <tensortap/analysis.hpp>

#include <cmath>

#include <tensortap/naming.hpp>

#include "synthetic_trial.hpp"

namespace tensortap {
namespace {

const TensorInfo loss{"loss", Role::loss};
const TensorInfo w1 = parameter_info("Net", "fc1.weight");
const TensorInfo w2 = parameter_info("Net", "fc2.weight");

WriterOptions rank_of(int rank, int world) {
  WriterOptions options;
  options.worker = "worker_" + std::to_string(rank);
  options.writers = options.world_size = world;
  return options;
}

void learn(SyntheticWorker& worker, int steps) {
  worker.steps(steps, [&](float step) { worker.add(loss, floats({1 / (1 + step)})); });
}

void state(SyntheticWorker& worker, Fact fact) {
  fact.mode = Mode::train;
  fact.counters = worker.counters;
  worker.writer.state(fact);
  worker.writer.flush();
}

class Engine : public InTemporaryDirectory {
 protected:
  /// Each finding as "severity rule step worker".
  std::vector<std::string> findings() {
    analysis = analyze(Trial(dir));
    std::vector<std::string> lines;
    lines.reserve(analysis.findings.size());
    for (const Finding& finding : analysis.findings) {
      lines.push_back(std::string(to_string(finding.severity)) + " " + finding.rule + " " +
                      std::to_string(finding.step.mode_step()) + " " + finding.worker);
    }
    return lines;
  }

  const std::vector<Excuse>& excuses(const std::string& rule) const {
    return std::ranges::find(analysis.rules, rule, &RuleOutcome::name)->excuses;
  }

  /// Writes 30 steps on each rank, with the values that `weights` gives for a rank and a step.
  void job(int world, const std::function<std::array<float, 2>(int, float)>& weights) {
    for (int rank = 0; rank < world; ++rank) {
      SyntheticWorker worker(dir, rank_of(rank, world));
      worker
          .steps(30,
                 [&](float step) {
                   worker.add(w1, floats({weights(rank, step)[0], 0}));
                   worker.add(w2, floats({weights(rank, step)[1], 0}));
                 })
          .close();
    }
  }

  Analysis analysis;
};

const Fact crash{
    fact_kind::exception,
    "fc1",
    {{"type", "RuntimeError"}, {"message", "bad\nshapes"}, {"input_shapes", "[32, 9]"}},
    "job/train.py:41",
    "loss = model(x)"};

TEST_F(Engine, AnExceptionIsAnErrorWithItsTypeMessageLineAndLayer) {
  SyntheticWorker worker(dir);
  learn(worker, 10);
  state(worker, crash);
  worker.close();
  ASSERT_THAT(findings(), ElementsAre("error exception 10 worker_0"));
  EXPECT_EQ(analysis.findings[0].message,
            "RuntimeError ended the run at job/train.py:41: bad shapes. It came from the layer "
            "fc1, whose inputs had the shapes [32, 9].");
  EXPECT_THAT(analysis.findings[0].advice, HasSubstr("loss = model(x)"));
}

TEST_F(Engine, ACrashBeforeAnyTensorIsStillAVerdict) {
  SyntheticWorker worker(dir);
  state(worker, crash);
  worker.close();
  EXPECT_THAT(findings(), ElementsAre("error exception 0 worker_0"));
  EXPECT_FALSE(analysis.inconclusive);
}

TEST_F(Engine, ANanComesBeforeTheAssertOnIt) {
  SyntheticWorker worker(dir);
  worker.steps(5, [&](float step) { worker.add(loss, floats({step == 4 ? NAN : 1})); });
  worker.writer.state(
      {.kind = fact_kind::exception, .mode = Mode::train, .counters = worker.batch.step.counters});
  worker.close();
  EXPECT_THAT(findings(),
              ElementsAre("error exploding_tensor 4 worker_0", "error exception 4 worker_0"));
}

TEST_F(Engine, OnlyAnEndingThatWasNotChosenIsAFault) {
  for (const std::string by : {"", "sigterm", "ctrl_c", "exit"}) {
    remove_all(dir);
    {
      SyntheticWorker worker(dir);
      learn(worker, 10);
      if (!by.empty()) state(worker, {fact_kind::program_ended, "", {{"by", by}}});
    }
    EXPECT_EQ(findings().size(), by.empty() || by == "sigterm" ? 1 : 0) << by;
    EXPECT_EQ(analysis.found_fault(), by.empty() || by == "sigterm") << by;
  }
}

TEST_F(Engine, ACrashThatTheRunWasResumedFromIsNoFault) {
  for (const bool resume : {false, true}) {
    WriterOptions options;
    options.resume = resume;
    SyntheticWorker worker(dir, options);
    if (resume) worker.counters[Mode::global] = worker.counters[Mode::train] = 10;
    learn(worker, 10);
    if (!resume) state(worker, crash);
    worker.close();
  }
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_F(Engine, TheRankThatCrashedComesBeforeThoseThatItTookWithIt) {
  for (int rank = 0; rank < 3; ++rank) {
    SyntheticWorker worker(dir, rank_of(rank, 3));
    learn(worker, rank == 1 ? 9 : 10);
    if (rank == 0)
      state(worker, {fact_kind::exception, "", {{"message", "Connection closed by peer"}}});
    if (rank == 2) state(worker, crash);
  }
  ASSERT_THAT(findings(),
              ElementsAre("error exception 10 worker_2", "warning interrupted 8 worker_1"));
  EXPECT_TRUE(analysis.findings[1].consequence);
}

TEST_F(Engine, AMissingWorkerNeverPasses) {
  job(3, [](int /*rank*/, float step) { return std::array{step + 1, step + 2}; });
  EXPECT_THAT(findings(), IsEmpty());
  remove_all(dir / "worker_1");
  EXPECT_THAT(findings(), ElementsAre("warning missing_worker 0 worker_1"));
}

TEST_F(Engine, TheVerdictSaysHowLittleItRestsOn) {
  SyntheticWorker worker(dir);
  state(worker, {fact_kind::guessed_loss_scale});
  worker.writer.note({Note::Kind::not_observed, "layers: the model was compiled"});
  worker
      .steps(21,
             [&](float step) {
               if (std::fmod(step, 5) == 0) worker.add(loss, floats({1}));
               if (step == 0) worker.add(w1, floats({1, 2}));
             })
      .close();
  EXPECT_THAT(findings(), IsEmpty());
  EXPECT_EQ(analysis.rests_on.steps, 21);
  EXPECT_EQ(analysis.rests_on.saved_steps, 5);
  EXPECT_THAT(
      analysis.rests_on.limits,
      ElementsAre("The trial has 5 of the first 21 steps.",
                  "The trial has no gradients, no layers.",
                  "Only 1 of 5 saved training steps have the weights.",
                  HasSubstr("scale was guessed"), "Not seen: layers: the model was compiled."));
}

TEST_F(Engine, GradientsAreJudgedWithoutAGuessedLossScale) {
  SyntheticWorker worker(dir);
  worker
      .steps(12,
             [&](float /*step*/) {
               worker.add(gradient_info(w1), floats({1e-4F, -1e-4F}));
               worker.add({"optimizer/guessed_loss_scale", Role::loss_scale}, floats({65536}));
             })
      .close();
  EXPECT_THAT(findings(), ElementsAre("warning vanishing_gradient 0 worker_0"));
}

TEST_F(Engine, ALossNeedNotFallIfItsTargetMovesButMustIfItsTeacherIsFixed) {
  for (const bool moves : {true, false}) {
    remove_all(dir);
    SyntheticWorker worker(dir);
    state(worker, {fact_kind::target_pass, "Teacher"});
    worker
        .steps(60,
               [&](float step) {
                 const float weight = moves ? std::floor(step / 20) : 0;
                 worker.add(parameter_info("Teacher", "weight"), floats({weight, 1})).flags =
                     Record::frozen;
                 worker.add(loss, floats({1 + step / 100}));
               })
        .close();
    EXPECT_EQ(findings().size(), moves ? 0 : 1);
    EXPECT_EQ(excuses("loss_not_decreasing").size(), moves ? 1 : 0);
  }
}

TEST_F(Engine, ARateOfZeroExcusesOnlyItsOwnGroup) {
  SyntheticWorker worker(dir);
  worker
      .steps(20,
             [&](float /*step*/) {
               for (size_t group = 0; TensorInfo weight : {w1, w2}) {
                 const TensorInfo rate = learning_rate_info(0, group);
                 weight.source = rate.source;
                 weight.learning_rate = rate.name;
                 worker.add(weight, floats({1, 2}));
                 worker.add(gradient_info(weight), floats({1, 2}));
                 worker.add(rate, floats({group++ == 0 ? 0 : 0.1F}));
               }
             })
      .close();
  analysis = analyze(Trial(dir), {RuleChoice::parse("unchanged_tensor")});
  EXPECT_THAT(analysis.findings, ElementsAre(testing::Field(&Finding::tensor, w2.name)));
  EXPECT_THAT(excuses("unchanged_tensor"), ElementsAre(testing::Field(&Excuse::tensor, w1.name)));
}

TEST_F(Engine, ARankLocalTensorHidesNoDriftInAnother) {
  job(3, [](int rank, float step) {
    return std::array{step + 1 + rank, step + (rank == 2 && step >= 21 ? 2 : 1)};
  });
  ASSERT_THAT(findings(), ElementsAre("error replica_drift 21 worker_2"));
  EXPECT_EQ(analysis.findings[0].tensor, w2.name);
  EXPECT_THAT(excuses("replica_drift"), ElementsAre(testing::Field(&Excuse::tensor, w1.name)));
}

TEST_F(Engine, ARankLocalTensorThatStartsAtZeroDoesNotDrift) {
  job(2, [](int rank, float step) { return std::array{step * (1 + rank), step + 1}; });
  EXPECT_THAT(findings(), IsEmpty());
}

TEST_F(Engine, ATensorThatStartsAtZeroIsAReplicaIfItsGradientIsTheSameButForAFactor) {
  for (int rank = 0; rank < 2; ++rank) {
    const float clipping = rank == 0 ? 0.3F : 1;
    SyntheticWorker worker(dir, rank_of(rank, 2));
    worker
        .steps(5,
               [&](float step) {
                 worker.add(w1, floats({step * clipping, 0, 0}));
                 worker.add(gradient_info(w1), floats({clipping, -2 * clipping, 5 * clipping}));
               })
        .close();
  }
  EXPECT_THAT(findings(), ElementsAre("error replica_drift 1 worker_1"));
}

TEST_F(Engine, DriftIsFoundAmongRanksThatWereNeverEqualToTheFirst) {
  job(4, [](int rank, float step) {
    return std::array{step + 1 + rank % 2 + (rank == 3 && step >= 17 ? 5 : 0), step + 1};
  });
  ASSERT_THAT(findings(), ElementsAre("error replica_drift 17 worker_3"));
  EXPECT_THAT(analysis.findings[0].message, HasSubstr("between worker_3 and worker_1"));
}

TEST_F(Engine, WorkersThatShareNothingGetANote) {
  job(2, [](int rank, float step) { return std::array{step + 1 + rank, step + 2 + rank}; });
  EXPECT_THAT(findings(), ElementsAre("note replica_drift 0 worker_1"));
}

TEST_F(Engine, FollowingWaitsForAsLongAsTheDirectoryIsReserved) {
  auto reservation = std::make_unique<Reservation>(dir, WriterOptions());
  Trial trial = wait_for_trial(dir, {}, [] {});
  int waits = 0;
  follow(trial, {}, {.waiting = [&] {
           if (++waits != 2) return;
           SyntheticWorker worker(dir);
           learn(worker, 3);
           worker.close();
           reservation.reset();
         }});
  EXPECT_EQ(trial.steps().size(), 3);
  EXPECT_THROW(wait_for_trial(dir / "none", {}, [] {}), Error);
}

}  // namespace
}  // namespace tensortap
