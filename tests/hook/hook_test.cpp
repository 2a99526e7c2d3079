#include <tensortap/port.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include <tensortap/naming.hpp>
#include <tensortap/trial.hpp>

#include "adapter.hpp"
#include "support.hpp"

namespace tensortap {
namespace {

const HookConfig everything{.save_config = {.save_interval = 1},
                            .include_collections = {"all", "activation_gradients"}};

void record(Hook& hook, const std::string& name, Role role, const Array& array) {
  hook.port().record(hook.port().declare({name, role}), array.view());
}

class HookTest : public InTemporaryDirectory {
 protected:
  std::vector<double> value(const std::string& name, int64_t step,
                            std::optional<size_t> part = {}) const {
    return to_doubles(Trial(dir).tensor(name).value(step, Mode::global, "", part).view());
  }
};

TEST_F(HookTest, EveryDtypeAndShapeReadsBackBitForBit) {
  std::mt19937_64 random(8);
  std::map<std::string, Array> saved;
  for (int dtype = 0; dtype < dtype_count; ++dtype) {
    for (const Shape& shape :
         {Shape{}, Shape{1, 1}, Shape{0, 3}, Shape{2}, Shape{3, 5, 7}, Shape{2, 70001}}) {
      saved[std::to_string(saved.size())] = random_bits(static_cast<DType>(dtype), shape, random);
    }
  }
  {
    Hook hook(dir);
    const auto step = hook.step();
    for (const auto& [name, array] : saved) hook.save_tensor(name, array.view());
  }
  const Trial trial(dir);
  for (const auto& [name, array] : saved) {
    const Array read = trial.tensor(name).value(0);
    EXPECT_EQ(read.dtype, array.dtype);
    EXPECT_EQ(read.shape, array.shape);
    EXPECT_TRUE(read.bytes == array.bytes) << name;
  }
}

TEST_F(HookTest, AnyNameReadsBackExactly) {
  const std::vector<std::string> names{"a",
                                       "a/b",
                                       "../../x",
                                       ".",
                                       "a#1",
                                       "a%2Fb",
                                       "\"q\", <script>",
                                       "層 é\n",
                                       std::string("a\0b", 3)};
  Hook hook(dir);
  {
    const auto step = hook.step();
    for (size_t i = 0; i < names.size(); ++i)
      hook.save_tensor(names[i], floats({static_cast<float>(i), 1}).view());
    hook.save_tensor("a", floats({-1, -1}).view());
    EXPECT_THAT([&] { hook.save_scalar("\xff", 1); }, fails_with("UTF-8"));
    EXPECT_THAT([&] { hook.save_tensor("", floats({1}).view()); }, fails_with("1 to 4096 bytes"));
  }
  EXPECT_TRUE(hook.close());
  for (size_t i = 0; i < names.size(); ++i) EXPECT_THAT(value(names[i], 0, 0), ElementsAre(i, 1));
}

TEST_F(HookTest, HealthSavesStatisticsAndTheLossAtEveryStep) {
  Hook hook(dir);
  for (const Mode mode : {Mode::train, Mode::eval, Mode::train}) {
    const auto step = hook.step(mode);
    record(hook, "w", Role::weight, floats({3, -4}));
    record(hook, "g", Role::gradient, floats({1, 2}));
    record(hook, "loss", Role::loss, floats({0.1F}));
  }
  hook.close();
  const Trial trial(dir);
  EXPECT_THAT(trial.tensor("w").series(Statistic::l1).values, ElementsAre(7, 7, 7));
  EXPECT_THAT(trial.tensor("w").shape(1), ElementsAre(2));
  EXPECT_THROW(trial.tensor("w").value(0), TensorUnavailableForStep);
  EXPECT_THROW(trial.tensor("w").reduction_value(0, Statistic::prod), TensorUnavailableForStep);
  EXPECT_THAT(trial.tensor("g").steps(), ElementsAre(0, 2));
  EXPECT_THAT(trial.tensor_names({.collection = "gradients"}), ElementsAre("g"));
  EXPECT_THAT(trial.tensor_names({.step = 0, .mode = Mode::eval}), ElementsAre("loss", "w"));
  EXPECT_THAT(value("loss", 2), ElementsAre(0.1F));
  EXPECT_GT(trial.step(2).seconds, 0);
}

TEST_F(HookTest, ReductionsAreThoseAskedForAndTheTrialKeepsTheConfiguration) {
  Hook hook(dir,
            {.save_config = {.save_interval = 2},
             .reduction_config = ReductionConfig{.reductions = {"prod"}, .abs_reductions = {"max"}},
             .include_collections = {"mine"}});
  hook.get_collection("mine").include("^w");
  for (int i = 0; i < 3; ++i) {
    const auto step = hook.step();
    record(hook, "w", Role::weight, floats({3, -4}));
    record(hook, "v", Role::weight, floats({1}));
  }
  EXPECT_THAT([&] { hook.get_collection("late"); }, fails_with("after the first step"));
  hook.close();
  const Trial trial(dir);
  EXPECT_THAT(trial.steps(), ElementsAre(0, 2));
  EXPECT_THAT(trial.tensor_names(), ElementsAre("w"));
  EXPECT_EQ(trial.tensor("w").reduction_values(2),
            (std::map<Statistic, double>{{Statistic::prod, -12}, {Statistic::abs_max, 4}}));
  const Collection mine = trial.collections().at("mine");
  EXPECT_EQ(mine.include_regex.at(0).text(), "^w");
  EXPECT_THAT(mine.tensor_names, ElementsAre("w"));
  EXPECT_EQ(mine.save_config.for_mode(Mode::eval), SaveConfigMode{.save_interval = 2});
}

TEST_F(HookTest, MicroBatchesArePartsAndTheLastGradientWins) {
  Hook hook(dir, everything);
  {
    const auto step = hook.step();
    for (const float i : {1.0F, 2.0F}) {
      record(hook, "out", Role::layer_output, floats({i, 10 * i}));
      record(hook, "ragged", Role::layer_output,
             floats(std::vector(static_cast<size_t>(i) + 1, i)));
      record(hook, "g", Role::gradient, floats({i, i}));
    }
  }
  hook.close();
  const Trial trial(dir);
  EXPECT_THAT(trial.tensor("out").shape(0), ElementsAre(2, 2));
  EXPECT_THAT(value("out", 0), ElementsAre(1, 10, 2, 20));
  EXPECT_EQ(trial.tensor("out").reduction_value(0, Statistic::sum), 33);
  EXPECT_EQ(trial.tensor("out").reduction_value(0, Statistic::prod), 400);
  EXPECT_THAT([&] { value("ragged", 0); }, fails_with("part="));
  EXPECT_THAT(value("ragged", 0, 1), ElementsAre(2, 2, 2));
  EXPECT_THAT(value("g", 0), ElementsAre(2, 2));
}

TEST_F(HookTest, StoredStatisticsKeepASpreadFarBelowTheMeanAcrossParts) {
  Hook hook(dir);
  {
    const auto step = hook.step();
    record(hook, "out", Role::layer_output, floats({1e4F, 1e4F + 0x1p-10F, 1e4F}));
    record(hook, "out", Role::layer_output, floats({1e4F + 0x1p-10F}));
  }
  hook.close();
  EXPECT_NEAR(Trial(dir).tensor("out").reduction_value(0, Statistic::variance) / (0x1p-20 / 3), 1,
              1e-6);
}

TEST_F(HookTest, EveryScalarIsKeptAtItsOwnStepWhateverTheSchedule) {
  Hook hook(dir, {.include_collections = {"weights"}});
  for (int i = 0; i < 3; ++i) {
    hook.save_scalar("before", i);
    {
      const auto step = hook.step(Mode::train);
      hook.save_scalar("twice", 0.1 + i, true, 1000.5);
      hook.save_scalar("twice", -i, true, 1001.5);
    }
    hook.flush();
    hook.save_scalar("after", i);
  }
  hook.save_scalar("before", 99);
  hook.close();
  const Trial trial(dir);
  EXPECT_THAT(trial.tensor("scalar/after").series(Statistic::mean).values, ElementsAre(0, 1, 2));
  EXPECT_THAT(value("scalar/before", 1), ElementsAre(1));
  EXPECT_THAT(value("scalar/before", 2), ElementsAre(2, 99));
  EXPECT_THAT(value("scalar/twice", 1), ElementsAre(1.1, -1));
  EXPECT_THAT(trial.tensor("scalar/twice").timestamps(1), ElementsAre(1000.5, 1001.5));
  EXPECT_NEAR(trial.tensor("scalar/after").timestamps(0).at(0), static_cast<double>(time(nullptr)),
              600);
  EXPECT_THAT(trial.tensor_names({.collection = "sm_metrics"}), ElementsAre("scalar/twice"));
}

TEST_F(HookTest, ACustomTensorDefinesItsCollectionAndFollowsItsOwnSchedule) {
  Hook hook(dir, {.include_collections = {"mine"}});
  hook.get_collection("sparse").save_config.save_interval = 2;
  for (int i = 0; i < 3; ++i) {
    hook.save_tensor("x", floats({1, 2}).view(), {"mine"});
    const auto step = hook.step();
    hook.save_tensor("y", floats({3, 4}).view(), {"sparse"});
  }
  hook.close();
  EXPECT_THAT(Trial(dir).tensor("x").steps(), ElementsAre(0, 1, 2));
  EXPECT_THAT(Trial(dir).tensor("y").steps(), ElementsAre(0, 2));
  EXPECT_THAT(Trial(dir).tensor_names({.collection = "mine"}), ElementsAre("x"));
}

TEST_F(HookTest, GradientsAreDividedByADeclaredLossScaleAndAGuessStandsBesideThem) {
  Hook hook(dir, everything);
  // A loss weight, a scale over three micro-batches, the scale once it has shrunk, a declared one.
  for (const auto& [reaching, scale] :
       {std::pair{100.0F, 1.0F}, {65536.0F / 3, 65536.0F}, {8, 8}, {8, 5}}) {
    const auto step = hook.step(Mode::train);
    if (scale == 5) hook.set_loss_scale(5);
    report_loss(hook, floats({1}).view(), floats({reaching}).view());
    record(hook, "g", Role::gradient, floats({scale, 2 * scale}));
    record(hook, "w", Role::weight, floats({7, 7}));
  }
  hook.close();
  for (const int step : {0, 3}) EXPECT_THAT(value("g", step), ElementsAre(1, 2));
  EXPECT_THAT(value("g", 2), ElementsAre(8, 16));
  EXPECT_THAT(value("w", 3), ElementsAre(7, 7));
  const Trial trial(dir);
  EXPECT_THAT(trial.tensor("optimizer/loss_scale").series(Statistic::mean).values, ElementsAre(5));
  EXPECT_THAT(trial.tensor("optimizer/guessed_loss_scale").series(Statistic::mean).values,
              ElementsAre(65536, 8));
}

TEST_F(HookTest, AnExceptionMarksItsStepIncompleteAndKeepsWhatWasCaptured) {
  try {
    Hook hook(dir, everything);
    for (int i = 0; i < 2; ++i) {
      const auto step = hook.step();
      record(hook, "w", Role::weight, floats({1, 2}));
      if (i == 1) throw std::runtime_error("out of memory");
    }
  } catch (const std::runtime_error&) {
    EXPECT_THAT(Trial(dir).steps(), ElementsAre(0));
  }
  EXPECT_THAT(Trial(dir).steps(Mode::global, true), ElementsAre(0, 1));
  EXPECT_THAT(value("w", 1), ElementsAre(1, 2));
}

TEST_F(HookTest, AFailedCaptureIsOneGapAndNoException) {
  Hook hook(dir);
  for (int i = 0; i < 3; ++i) {
    const auto step = hook.step();
    hook.port().record(hook.port().declare({"broken", Role::weight}), TensorView());
    record(hook, "w", Role::weight, floats({1}));
  }
  hook.close();
  const Trial trial(dir);
  EXPECT_EQ(trial.tensor("w").steps().size(), 3);
  ASSERT_EQ(trial.notes().size(), 1);
  EXPECT_THAT(trial.notes()[0].text, HasSubstr("could not capture broken"));
  EXPECT_EQ(trial.notes()[0].last_step, 2);
}

TEST_F(HookTest, TensorsLargerThanTheBufferAreSavedAndNoneIsDropped) {
  std::mt19937_64 random(9);
  const Array big = random_bits(DType::float32, {1100, 1000}, random);
  HookConfig config = everything;
  config.max_buffer_bytes = 1 << 20;
  Hook hook(dir, config);
  for (int i = 0; i < 4; ++i) {
    const auto step = hook.step();
    record(hook, "g", Role::gradient, big);
    record(hook, "w", Role::weight, big);
  }
  hook.close();
  for (const char* name : {"g", "w"}) {
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(Trial(dir).tensor(name).value(i).bytes == big.bytes);
  }
}

TEST_F(HookTest, AFinishedStepBecomesReadableWithoutAFlush) {
  Hook hook(dir, everything);
  {
    const auto step = hook.step();
    record(hook, "w", Role::weight, floats({1, 2}));
  }
  Trial trial(dir);
  for (int tries = 0; tries < 1000 && trial.steps().empty(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    trial.refresh();
  }
  EXPECT_EQ(trial.state(), TrialState::running);
  EXPECT_THAT(value("w", 0), ElementsAre(1, 2));
}

TEST_F(HookTest, BadInputLeavesNothingOnDisk) {
  EXPECT_THAT([&] { Hook(dir, {.save_config = {.save_interval = 0}}); },
              fails_with("save_interval"));
  EXPECT_TRUE(is_empty(root));
  Hook hook(dir, {.include_collections = {"mine"}});
  EXPECT_THAT([&] { const auto step = hook.step(); },
              fails_with("unknown collection 'mine'", "weights"));
  EXPECT_TRUE(is_empty(root));

  hook.get_collection("mine").include("w");
  {
    const auto step = hook.step();
    record(hook, "w", Role::weight, floats({1, 2}));
    EXPECT_THAT([&] { const auto inner = hook.step(); }, fails_with("inside another"));
  }
  hook.close();
  EXPECT_THAT(value("w", 0), ElementsAre(1, 2));
}

TEST_F(HookTest, ADryRunWritesNothing) {
  Hook hook(dir, {.save_all = true, .dry_run = true});
  const auto step = hook.step();
  record(hook, "w", Role::weight, floats({1, 2}));
  EXPECT_TRUE(hook.close());
  EXPECT_TRUE(is_empty(root));
}

TEST_F(HookTest, SetStepAlignsAResumedRunWithItsCheckpoint) {
  for (const int first : {0, 2}) {
    Hook hook(dir, {.resume = true});
    hook.set_step(first);
    for (int i = 0; i < 3; ++i) {
      const auto step = hook.step(Mode::train);
      hook.save_scalar("attempt", first);
    }
  }
  EXPECT_THAT(Trial(dir).tensor("scalar/attempt").series(Statistic::mean, Mode::train).values,
              ElementsAre(0, 0, 2, 2, 2));
}

TEST_F(HookTest, AForkedChildNeitherWritesNorCloses) {
  auto hook = std::make_unique<Hook>(dir, everything);
  const auto one_step = [&](float value) {
    const auto step = hook->step();
    hook->save_tensor("x", floats({value, value}).view());
  };
  one_step(1);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // By now a values file is open.
  const pid_t child = fork();
  if (child == 0) {
    one_step(-1);
    hook->close();
    hook.reset();
    std::exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(Trial(dir).state(), TrialState::running);
  one_step(2);
  EXPECT_TRUE(hook->close());
  EXPECT_THAT(value("x", 0), ElementsAre(1, 1));
  EXPECT_THAT(value("x", 1), ElementsAre(2, 2));
}

TEST(Naming, KeepsTwoModelsApart) {
  ModelNames names;
  EXPECT_EQ(names.add_model("Net"), "Net");
  EXPECT_EQ(names.add_model("Net"), "Net2");
  EXPECT_EQ(names.layer("Net", "fc"), "fc");
  EXPECT_EQ(names.layer("Net2", "fc"), "Net2_fc");
  EXPECT_EQ(parameter_info("Net", "bias_net.gamma").role, Role::weight);
  EXPECT_EQ(parameter_info("Net", "rnn.bias_ih_l0").role, Role::bias);
}

}  // namespace
}  // namespace tensortap
