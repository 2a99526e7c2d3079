#include <tensortap/capture_plan.hpp>

#include "support.hpp"

namespace tensortap {
namespace {

Request request(const HookConfig& config, TensorInfo tensor, int64_t step,
                Mode mode = Mode::train) {
  CapturePlan plan(config);
  plan.move_to(mode, step);
  return plan.request(plan.enrol(tensor), tensor.role);
}

std::vector<int64_t> saved_steps(const HookConfig& config, const TensorInfo& tensor, int64_t end,
                                 Mode mode = Mode::train) {
  CapturePlan plan(config);
  TensorInfo enrolled = tensor;
  const auto membership = plan.enrol(enrolled);
  std::vector<int64_t> steps;
  for (int64_t step = 0; step < end; ++step) {
    plan.move_to(mode, step);
    if (plan.request(membership, tensor.role).due) steps.push_back(step);
  }
  return steps;
}

const TensorInfo weight{"Net_fc.weight", Role::weight};
const TensorInfo gradient{"gradient/Net_fc.weight", Role::gradient};
const TensorInfo relu{"relu_output_0", Role::layer_output};
const TensorInfo relu_gradient{"activation_gradient/relu_output_0", Role::activation_gradient};
const TensorInfo loss{"loss", Role::loss};

TEST(Schedule, ListedStepsComeOnTopOfTheInterval) {
  const HookConfig config{.save_config = {.save_steps = {3, 7}},
                          .include_collections = {"weights"}};
  EXPECT_THAT(saved_steps(config, weight, 501), ElementsAre(0, 3, 7, 500));
}

TEST(Schedule, TheIntervalCountsFromZeroAndNotFromTheStart) {
  const HookConfig config{.save_config = {.save_interval = 4, .start_step = 2, .end_step = 12}};
  EXPECT_THAT(saved_steps(config, weight, 20), ElementsAre(4, 8));
}

TEST(Schedule, AnEndStepOfZeroTurnsACollectionOff) {
  HookConfig config{.save_config = {.save_interval = 1}, .include_collections = {"weights"}};
  config.get_collection("losses").save_config.end_step = 0;
  EXPECT_THAT(saved_steps(config, loss, 3), IsEmpty());
  EXPECT_THAT(saved_steps(config, weight, 3), ElementsAre(0, 1, 2));
}

TEST(Schedule, ACollectionTakesMissingModesFromTheHookAndTheHookFromTheDefault) {
  HookConfig config{.include_collections = {"weights"}};
  config.save_config.mode_save_configs[Mode::eval] = {.save_interval = 3};
  config.get_collection("weights").save_config.mode_save_configs[Mode::train] = {.save_interval =
                                                                                     2};
  EXPECT_THAT(saved_steps(config, weight, 5), ElementsAre(0, 2, 4));
  EXPECT_THAT(saved_steps(config, weight, 5, Mode::eval), ElementsAre(0, 3));
  EXPECT_THAT(saved_steps(config, weight, 501, Mode::predict), ElementsAre(0, 500));
}

TEST(Schedule, OneFieldOfACollectionsLeavesTheHooksOthers) {
  HookConfig config{.save_config = {.save_interval = 2}, .include_collections = {"weights"}};
  config.get_collection("weights").save_config.start_step = 3;
  EXPECT_THAT(saved_steps(config, weight, 7), ElementsAre(4, 6));
}

TEST(Health, IsTheDefaultAndTakesStatisticsAtEveryStep) {
  for (const TensorInfo& tensor : {weight, gradient, relu, relu_gradient}) {
    EXPECT_THAT(saved_steps({}, tensor, 3), ElementsAre(0, 1, 2)) << tensor.name;
    EXPECT_FALSE(request({}, tensor, 0).whole) << tensor.name;
  }
  EXPECT_FALSE(request({}, {"relu_input_0", Role::layer_input}, 0).due);
}

TEST(Health, IsOffOnceSomethingElseIsSelectedUnlessListed) {
  EXPECT_FALSE(request({.include_collections = {"weights"}}, gradient, 0).due);
  EXPECT_FALSE(request({.include_regex = {"relu"}}, weight, 0).due);
  const HookConfig both{.include_collections = {"weights", "health"}};
  EXPECT_TRUE(request(both, weight, 500).whole);
  EXPECT_TRUE(request(both, weight, 501).due);
  EXPECT_FALSE(request(both, weight, 501).whole);
}

TEST(Collections, BuiltInOnesGoByRoleAndNotByName) {
  const HookConfig config{.include_collections = {"weights"}};
  EXPECT_TRUE(request(config, {"Net_gamma", Role::weight}, 0).due);
  EXPECT_FALSE(request(config, {"weight_net_output_0", Role::layer_output}, 0).due);
}

TEST(Collections, ActivationGradientsMustBeAskedFor) {
  EXPECT_TRUE(request({.save_all = true}, relu, 0).whole);
  EXPECT_FALSE(request({.save_all = true}, relu_gradient, 0).due);
  EXPECT_FALSE(request({.include_regex = {"relu"}}, relu_gradient, 0).due);
  EXPECT_TRUE(request({.include_regex = {"activation_gradient/relu"}}, relu_gradient, 0).due);
}

TEST(Collections, PatternsAreUnanchoredCaseSensitiveAndTakeLookaheads) {
  EXPECT_TRUE(request({.include_regex = {"fc"}}, weight, 0).due);
  EXPECT_FALSE(request({.include_regex = {"FC"}}, weight, 0).due);
  EXPECT_TRUE(request({.include_regex = {"^(?!gradient).*weight"}}, weight, 0).due);
  EXPECT_FALSE(request({.include_regex = {"^(?!gradient).*weight"}}, gradient, 0).due);
}

TEST(Collections, ATensorInSeveralGetsTheUnionOfThoseThatAreDue) {
  HookConfig config{.include_collections = {"weights", "mine"}};
  config.get_collection("weights").reduction_config = {.reductions = {"min"}};
  config.get_collection("weights").save_config.save_interval = 2;
  config.get_collection("mine").include("fc").reduction_config = {.abs_norms = {"l2"}};
  config.get_collection("mine").save_config.save_interval = 3;
  EXPECT_EQ(request(config, weight, 2).statistics, set_of(Statistic::min));
  EXPECT_EQ(request(config, weight, 6).statistics,
            set_of(Statistic::min) | set_of(Statistic::abs_l2));
  EXPECT_FALSE(request(config, weight, 6).whole);
}

TEST(Collections, LossesAreAlwaysOnAndWhole) {
  const HookConfig config{.reduction_config = ReductionConfig{.reductions = {"max"}},
                          .include_collections = {"weights"}};
  EXPECT_TRUE(request(config, loss, 0).whole);
  EXPECT_FALSE(request(config, weight, 0).whole);
}

TEST(Collections, GradientsAreNotSavedWhileEvaluating) {
  EXPECT_FALSE(request({.save_all = true}, gradient, 0, Mode::eval).due);
  EXPECT_FALSE(request({.save_all = true}, {"m", Role::optimizer_variable}, 0, Mode::predict).due);
  EXPECT_TRUE(request({.save_all = true}, gradient, 0, Mode::global).due);
}

TEST(Workers, OthersWriteHealthAloneUnlessToldOtherwise) {
  HookConfig config{.include_collections = {"health", "weights"}, .worker = "worker_1"};
  EXPECT_TRUE(request(config, weight, 0).due);
  EXPECT_FALSE(request(config, weight, 0).whole);
  config.include_workers = IncludeWorkers::all;
  EXPECT_TRUE(request(config, weight, 0).whole);
  config.include_workers = IncludeWorkers::one;
  EXPECT_FALSE(request(config, weight, 0).due);
}

TEST(BadConfig, NamesItsCause) {
  const auto plan = [](const HookConfig& config) { return [=] { CapturePlan{config}; }; };
  EXPECT_THAT(plan({.save_config = {.save_interval = 0}}), fails_with("save_interval", "not 0"));
  EXPECT_THAT(plan({.save_config = {.save_steps = {-1}}}), fails_with("save_steps", "not -1"));
  EXPECT_THAT(plan({.reduction_config = ReductionConfig{.reductions = {"maen"}}}),
              fails_with("'maen'", "did you mean 'mean'"));
  EXPECT_THAT(plan({.include_collections = {"weigths"}}),
              fails_with<InvalidCollectionConfiguration>("did you mean 'weights'", "gradients"));
  EXPECT_THAT(plan({.include_regex = {"relu("}}), fails_with("'relu('", "parenthesis"));
  EXPECT_THAT(plan({.worker = "../up"}), fails_with("'../up'"));
}

TEST(Pattern, OneThatBacktracksForEverIsAnError) {
  EXPECT_THAT([] { Pattern("^(a+)+$").matches(std::string(60, 'a') + "b"); },
              fails_with("gave up"));
}

TEST(Pattern, ALiteralMatchesOnlyItself) {
  const Pattern pattern("^" + Pattern::literal(R"(a.b(\[)") + "$");
  EXPECT_TRUE(pattern.matches(R"(a.b(\[)"));
  EXPECT_FALSE(pattern.matches(R"(axb(\[)"));
}

}  // namespace
}  // namespace tensortap
