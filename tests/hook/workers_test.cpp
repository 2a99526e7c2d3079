#include <tensortap/port.hpp>
#include <tensortap/trial.hpp>

#include "support.hpp"

namespace tensortap {
namespace {

class Workers : public InTemporaryDirectory {
 protected:
  std::unique_ptr<Hook> make(int rank, int size, HookConfig config = {}) const {
    config.set_rank(rank, size);
    return std::make_unique<Hook>(dir, config);
  }

  static void run(Hook& hook, int steps, const std::optional<Shard>& shard = {},
                  const Array& array = floats({1, 2})) {
    for (int i = 0; i < steps; ++i) {
      const auto step = hook.step(Mode::train);
      hook.port().record(std::array{
          Handover{hook.port().declare({"w", Role::weight}), array.view(), false, shard}});
    }
    hook.flush();
  }

  HookConfig weights{.save_config = {.save_interval = 1}, .include_collections = {"weights"}};
};

TEST_F(Workers, TheRankComesFromTheInnermostLauncher) {
  const auto found = [](const std::map<const char*, const char*>& variables) {
    for (const auto& [name, value] : variables) setenv(name, value, 1);
    const std::shared_ptr<void> undo(nullptr, [&](void*) {
      for (const auto& entry : variables) unsetenv(entry.first);
    });
    HookConfig config;
    config.find_rank();
    return config.worker + "/" + std::to_string(config.world_size);
  };
  EXPECT_EQ(found({}), "worker_0/1");
  EXPECT_EQ(found({{"SLURM_PROCID", "3"}, {"SLURM_STEP_NUM_TASKS", "4"}}), "worker_3/4");
  EXPECT_EQ(found({{"SLURM_PROCID", "0"},
                   {"SLURM_STEP_NUM_TASKS", "1"},
                   {"RANK", "5"},
                   {"WORLD_SIZE", "8"}}),
            "worker_5/8");
  EXPECT_EQ(found({{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}}), "worker_1/2");
  EXPECT_THAT([&] { found({{"RANK", "one"}, {"WORLD_SIZE", "2"}}); }, fails_with("RANK", "'one'"));
}

TEST_F(Workers, AStepIsCompleteOnceEveryWorkerHasPassedItOrEnded) {
  const auto first = make(0, 2, weights);
  run(*first, 3);
  Trial trial(dir);
  EXPECT_THAT(trial.steps(), IsEmpty());
  EXPECT_THAT(trial.steps(Mode::global, true), ElementsAre(0, 1, 2));

  auto late = make(1, 2, weights);  // It saves nothing of its own.
  run(*late, 2);
  Hook evaluator(dir, {.worker = "evaluator"});
  trial.refresh();
  EXPECT_THAT(trial.workers(), ElementsAre("worker_0", "worker_1", "evaluator"));
  EXPECT_THAT(trial.tensor("w").steps(), ElementsAre(0, 1));
  EXPECT_THAT(trial.tensor("w").workers(0), ElementsAre("worker_0"));
  EXPECT_FALSE(trial.passed_by_all(2));

  late.reset();
  trial.refresh();
  EXPECT_THAT(trial.steps(), ElementsAre(0, 1, 2));
}

TEST_F(Workers, WithOneOnlyTheFirstWritesAndNobodyIsWaitedFor) {
  weights.include_workers = IncludeWorkers::one;
  const auto first = make(0, 2, weights);
  const auto second = make(1, 2, weights);
  second->save_scalar("x", 1);
  run(*first, 1);
  run(*second, 1);
  EXPECT_THAT(Trial(dir).workers(), ElementsAre("worker_0"));
  EXPECT_THAT(Trial(dir).steps(), ElementsAre(0));
}

TEST_F(Workers, ShardsAreAlwaysWrittenAndMergeOnReading) {
  weights.include_workers = IncludeWorkers::one;
  const Shape whole{2, 3};
  const std::vector<std::pair<Shape, std::vector<float>>> pieces{
      {{0, 0}, {1, 2, 4, 5}}, {{0, 2}, {3, 6}}, {{0, 2}, {3, 6}}, {{0, 3}, {}}};
  for (int rank = 0; rank < 4; ++rank) {
    Array piece = floats(pieces[rank].second);
    piece.shape = {2, piece.shape[0] / 2};
    run(*make(rank, 4, weights), rank == 0 ? 2 : 1, Shard{whole, pieces[rank].first}, piece);
  }
  const Tensor w = Trial(dir).tensor("w");
  EXPECT_EQ(w.shape(0), whole);
  EXPECT_THAT(to_doubles(w.value(0).view()), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_NEAR(w.reduction_value(0, Statistic::variance), 3.5, 1e-6);
  EXPECT_THAT(to_doubles(w.value(0, Mode::global, "worker_1").view()), ElementsAre(3, 6));
  EXPECT_THAT([&] { w.value(1); },
              fails_with<TensorUnavailableForStep>("lacks a shard", "4 of its 6"));
  EXPECT_THAT([&] { w.series(Statistic::l2); }, fails_with("lacks a shard"));
  EXPECT_THAT(Trial(dir, {0, 1}).tensor("w").series(Statistic::sum).values, ElementsAre(21));
}

}  // namespace
}  // namespace tensortap
