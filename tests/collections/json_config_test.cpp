#include <tensortap/capture_plan.hpp>

#include <fstream>

#include "support.hpp"

namespace tensortap {
namespace {

Collection settled(const std::string& json, const std::string& name) {
  const CapturePlan plan(HookConfig::from_json(json));
  return *std::ranges::find(plan.saved(), name, &Collection::name);
}

TEST(JsonConfig, EachFieldComesFromTheMostSpecificPlaceThatHasIt) {
  const Collection weights = settled(R"({
    "HookParameters": {"save_interval": "7", "train.save_interval": "8", "start_step": "1",
                       "train.start_step": "2", "end_step": "90", "eval.save_steps": "5"},
    "CollectionConfigurations": [{"CollectionName": "weights", "CollectionParameters":
        {"end_step": "50", "train.end_step": "60", "predict.save_interval": 9}}]})",
                                     "weights");
  EXPECT_EQ(weights.save_config.for_mode(Mode::train), (SaveConfigMode{8, 2, 60, {}}));
  EXPECT_EQ(weights.save_config.for_mode(Mode::eval), (SaveConfigMode{7, 1, 50, {5}}));
  EXPECT_EQ(weights.save_config.for_mode(Mode::predict), (SaveConfigMode{9, 1, 50, {}}));
}

TEST(JsonConfig, ReadsFilesAsPeopleSaveThem) {
  const HookConfig config = HookConfig::from_json(
      "\xef\xbb\xbf{\r\n\r\n"
      R"("S3OutputPath": "s3://bucket", "LocalPath": "runs/a", "CollectionConfigurations": null,
         "HookParameters": {"save_all": "TRUE", "dry_run": 0, "save_steps": " 1, 2 ,3,",
           "end_step": null, "save_interval": 1e2, "include_regex": "a{1,2}, [b,c]",
           "reductions": "mean, abs_max,l1_norm , abs_l2_norm", "include_workers": "All"}})");
  EXPECT_EQ(config.out_dir, "runs/a");
  EXPECT_TRUE(config.save_all);
  EXPECT_FALSE(config.dry_run);
  EXPECT_EQ(config.include_workers, IncludeWorkers::all);
  EXPECT_EQ(config.save_config.for_mode(Mode::eval), (SaveConfigMode{100, 0, {}, {1, 2, 3}}));
  EXPECT_THAT(config.include_regex, ElementsAre("a{1,2}", "[b,c]"));
  EXPECT_EQ(config.reduction_config.value_or(ReductionConfig()).requested(),
            set_of(Statistic::mean) | set_of(Statistic::abs_max) | set_of(Statistic::l1) |
                set_of(Statistic::abs_l2));
}

TEST(JsonConfig, ACollectionAddsRawTensorsToTheHooksReductions) {
  const Collection weights = settled(R"({"HookParameters": {"reductions": ["min"]},
    "CollectionConfigurations": [{"CollectionName": "weights",
                                  "CollectionParameters": {"save_raw_tensor": true}}]})",
                                     "weights");
  const ReductionConfig reduction = weights.reduction_config.value_or(ReductionConfig());
  EXPECT_TRUE(reduction.save_raw_tensor);
  EXPECT_THAT(reduction.reductions, ElementsAre("min"));
}

TEST(JsonConfig, AMistakeIsNamedWithItsPlace) {
  const auto read = [](const std::string& json) { return [=] { HookConfig::from_json(json); }; };
  const auto hook = [&](const std::string& body) {
    return read(R"({"HookParameters": {)" + body + "}}");
  };
  EXPECT_THAT(read("{\n\"LocalPath\": }"), fails_with("not valid JSON", "line 2"));
  EXPECT_THAT(read("[]"), fails_with("expected an object"));
  EXPECT_THAT(read(R"({"Localpath": "a"})"), fails_with("did you mean 'LocalPath'"));
  EXPECT_THAT(hook(R"("save_intervall": 1)"), fails_with("did you mean 'save_interval'"));
  EXPECT_THAT(hook(R"("train.save_interval": "0")"), fails_with("train.save_interval", "not 0"));
  EXPECT_THAT(hook(R"("save_interval": "1.5")"), fails_with("whole number", "1.5"));
  EXPECT_THAT(hook(R"("save_all": "maybe")"), fails_with("save_all", "true or false"));
  EXPECT_THAT(hook(R"("reductions": "median")"), fails_with("unknown reduction 'median'"));
  EXPECT_THAT(hook(R"("include_regex": "[a")"), fails_with("'[a'"));
  EXPECT_THAT(hook(R"("save_steps": [[1]])"), fails_with("flat list"));
  EXPECT_THAT(read(R"({"CollectionConfigurations": [{}]})"), fails_with("CollectionName"));
  EXPECT_THAT(read(R"({"CollectionConfigurations": [{"CollectionName": "a",
                       "CollectionParameters": {"save_all": true}}]})"),
              fails_with("a: unknown key 'save_all'"));
}

TEST(JsonConfig, IsRefusedPastItsLimitsAndNotBelowThem) {
  const auto steps = [](const std::string& list) {
    return [=] { HookConfig::from_json(R"({"HookParameters": {"save_steps": )" + list + "}}"); };
  };
  EXPECT_THAT(steps(std::string(100000, '[') + std::string(100000, ']')), fails_with("32 deep"));
  EXPECT_THAT(steps("1" + std::string(16 << 20, ' ')), fails_with("at most 16 MiB"));
  EXPECT_NO_THROW(steps("1" + std::string(1 << 20, ' '))());
  const std::string brackets = R"(\")" + std::string(50, '[');
  EXPECT_EQ(HookConfig::from_json(R"({"LocalPath": ")" + brackets + R"("})").out_dir,
            brackets.substr(1));
  EXPECT_THAT([] { HookConfig::from_json_file("/dev/zero"); }, fails_with("at most 16 MiB"));
}

TEST(JsonConfig, APatternThatBacktracksFromEveryPlaceInALongNameIsAnError) {
  const HookConfig config = HookConfig::from_json(
      R"({"HookParameters": {"include_regex": ["(a|a){1,21}\\d", "(a|b)*\\d"]}})");
  const std::string name(4096, 'a');
  EXPECT_THAT([&] { Pattern(config.include_regex[0]).matches(name); }, fails_with("gave up"));
  EXPECT_TRUE(Pattern(config.include_regex[1]).matches(name + "1"));
}

using JsonFile = InTemporaryDirectory;

TEST_F(JsonFile, IsFoundThroughTheEnvironmentAndNamedInErrors) {
  const std::filesystem::path path = root / "hook.json";
  EXPECT_THAT([&] { HookConfig::from_json_file(path); }, fails_with("hook.json", "No such file"));
  std::ofstream(path) << R"({"LocalPath": "there"})";
  setenv("SMDEBUG_CONFIG_FILE_PATH", path.c_str(), 1);
  EXPECT_EQ(HookConfig::from_json_file().out_dir, "there");
  unsetenv("SMDEBUG_CONFIG_FILE_PATH");
  EXPECT_THAT([] { HookConfig::from_json_file(); }, fails_with("SMDEBUG_CONFIG_FILE_PATH"));
}

}  // namespace
}  // namespace tensortap
