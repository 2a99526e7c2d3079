#include <tensortap/analysis.hpp>

#include <cmath>

#include <tensortap/naming.hpp>
#include <tensortap/port.hpp>

#include "support.hpp"

namespace tensortap {
namespace {

const TensorInfo w1 = parameter_info("Net", "fc1.weight");
const TensorInfo w2 = parameter_info("Net", "fc2.weight");
const TensorInfo bias = parameter_info("Net", "fc2.bias");
const TensorInfo buffer = buffer_info("Net", "mask");
const TensorInfo input = layer_info("Net", Role::input, 0);
const TensorInfo out1 = layer_info("fc1", Role::layer_output, 0);
const TensorInfo out2 = layer_info("fc2", Role::layer_output, 0);
const TensorInfo loss{"loss", Role::loss};
const TensorInfo rate = learning_rate_info(0, 0);

/// One step of a healthy run, which each test then alters. An empty tensor is not recorded.
struct Script {
  std::vector<float>& operator[](const TensorInfo& info) { return values[info.name]; }

  int step = 0;
  std::map<std::string, std::vector<float>> values{};
  bool frozen = false;
  bool updates = true;
  std::optional<double> loss_scale{};
};

class Rules : public InTemporaryDirectory {
 protected:
  void run(int steps, const std::function<void(Script&)>& alter) {
    remove_all(dir);
    Hook hook(dir);
    const std::vector order{w1,
                            w2,
                            bias,
                            buffer,
                            input,
                            out1,
                            out2,
                            loss,
                            gradient_info(out2),
                            gradient_info(out1),
                            gradient_info(w1),
                            gradient_info(w2),
                            gradient_info(bias),
                            rate,
                            learning_rate_info(1, 0)};
    for (int step = 0; step < steps; ++step) {
      Script script{step};
      for (const TensorInfo& info : std::span(order).first(order.size() - 1))
        script[info] = {noise(), 1 + noise()};
      script[loss] = {2 * std::pow(0.97F, static_cast<float>(step))};
      script[rate] = {0.01F};
      alter(script);
      const auto scope = hook.step(Mode::train);
      if (script.loss_scale) hook.set_loss_scale(*script.loss_scale);
      if (script.updates) hook.port().update_ended(0, Update::applied);
      for (const TensorInfo& info : order) {
        if (script[info].empty()) continue;
        const Array array = floats(script[info]);
        hook.port().record(std::array{Handover{hook.port().declare(info), array.view(),
                                               script.frozen && info.name == w1.name}});
      }
    }
  }

  /// Each finding as "rule tensor step".
  std::vector<std::string> findings(int steps, const std::function<void(Script&)>& alter,
                                    const std::string& rule = "") {
    run(steps, alter);
    analysis = rule.empty() ? analyze(Trial(dir)) : analyze(Trial(dir), {RuleChoice::parse(rule)});
    std::vector<std::string> lines;
    lines.reserve(analysis.findings.size());
    for (const Finding& finding : analysis.findings) {
      lines.push_back(finding.rule + " " + finding.tensor + " " +
                      std::to_string(finding.step.mode_step()));
    }
    return lines;
  }

  const RuleOutcome& outcome(const std::string& rule) const {
    return *std::ranges::find(analysis.rules, rule, &RuleOutcome::name);
  }

  float noise() { return std::normal_distribution<float>(0, 0.1F)(random); }

  std::mt19937 random{10};
  Analysis analysis;
};

TEST_F(Rules, AHealthyRunPasses) {
  EXPECT_THAT(findings(60, [](Script&) {}), IsEmpty());
  for (const char* rule :
       {"exploding_tensor", "vanishing_gradient", "loss_not_decreasing", "all_zero",
        "unchanged_tensor", "spike", "divergence", "weight_update_ratio"})
    EXPECT_EQ(outcome(rule).status, RuleStatus::passed) << rule;
}

TEST_F(Rules, OneThatLacksItsDataIsNotEvaluatedAndNeverPasses) {
  EXPECT_THAT(findings(10, [](Script&) {}), IsEmpty());
  EXPECT_EQ(outcome("loss_not_decreasing").status, RuleStatus::not_evaluated);
  EXPECT_THAT(outcome("loss_not_decreasing").needs, HasSubstr("30 training steps"));
  EXPECT_FALSE(analysis.inconclusive);
  EXPECT_TRUE(analyze(Trial(dir), {RuleChoice::parse("LossNotDecreasing")}).inconclusive);
  run(3, [](Script& s) { s.values.clear(); });
  EXPECT_TRUE(analyze(Trial(dir)).inconclusive);
}

TEST_F(Rules, ExplodingTensorNamesTheProducerAndNotThoseThatPassItOn) {
  const auto spread = [](Script& s) {
    if (s.step >= 5) s[out2][0] = s[loss][0] = s[gradient_info(w1)][0] = NAN;
    if (s.step >= 6) s[w1] = s[out1] = {NAN, NAN};
  };
  EXPECT_THAT(findings(20, spread), ElementsAre("exploding_tensor fc2_output_0 5"));
  EXPECT_THAT(analysis.findings[0].message,
              AllOf(HasSubstr("1 NaN in 2 elements"), HasSubstr("fc1_output_0 lay between")));
  EXPECT_EQ(analysis.findings[0].severity, Severity::error);
}

TEST_F(Rules, ExplodingTensorSaysWhenTheGradientWasFinite) {
  EXPECT_THAT(findings(5,
                       [](Script& s) {
                         if (s.step == 3) s[w2][0] = NAN;
                       }),
              ElementsAre("exploding_tensor Net_fc2.weight 3"));
  EXPECT_THAT(analysis.findings[0].message, HasSubstr("gradient was finite"));
}

TEST_F(Rules, ExplodingTensorTellsAMaskFromTheLogOfZero) {
  const auto masked = [](Script& s) { s[buffer][0] = s[out1][0] = -INFINITY; };
  EXPECT_THAT(findings(5, masked), IsEmpty());
  EXPECT_THAT(findings(5,
                       [&](Script& s) {
                         masked(s);
                         if (s.step == 3) s[out2][0] = NAN;
                       }),
              ElementsAre("exploding_tensor fc2_output_0 3"));
  EXPECT_THAT(findings(5,
                       [](Script& s) {
                         if (s.step == 3) {
                           s[out1][0] = -INFINITY;
                           s[out2][0] = NAN;
                         }
                       }),
              ElementsAre("exploding_tensor fc1_output_0 3"));
}

TEST_F(Rules, ExplodingTensorCanBeLimitedToNans) {
  const auto overflow = [](Script& s) { s[input][0] = INFINITY; };
  EXPECT_THAT(findings(2, overflow, "exploding_tensor"),
              ElementsAre("exploding_tensor Net_input_0 0"));
  EXPECT_THAT(findings(2, overflow, "exploding_tensor:only_nan=True"), IsEmpty());
}

TEST_F(Rules, OverflowsUnderALossScaleCountOnlyIfTheyLastOrSpoilAWeight) {
  const auto overflow_until = [](int end) {
    return [end](Script& s) {
      s.loss_scale = 1024;
      if (s.step < end) s[gradient_info(w2)][0] = INFINITY;
    };
  };
  EXPECT_THAT(findings(40, overflow_until(4)), IsEmpty());
  EXPECT_THAT(findings(40, overflow_until(40)),
              ElementsAre("exploding_tensor gradient/Net_fc2.weight 0"));
  EXPECT_THAT(findings(9,
                       [&](Script& s) {
                         overflow_until(4)(s);
                         if (s.step >= 4) s[w2][0] = NAN;
                       }),
              ElementsAre("exploding_tensor gradient/Net_fc2.weight 3"));
}

TEST_F(Rules, VanishingGradientNeedsALastingFadeOfAWeightsGradient) {
  const auto fade = [](const TensorInfo& of, int first, int end) {
    return [=](Script& s) {
      if (s.step >= first && s.step < end) s[gradient_info(of)] = {1e-9F, -1e-9F};
    };
  };
  EXPECT_THAT(findings(40, fade(w1, 7, 30)),
              ElementsAre("vanishing_gradient gradient/Net_fc1.weight 7"));
  EXPECT_THAT(findings(4, fade(w1, 0, 4)),
              ElementsAre("vanishing_gradient gradient/Net_fc1.weight 0"));
  EXPECT_THAT(findings(40, fade(w1, 7, 10)), IsEmpty());
  EXPECT_THAT(findings(40, fade(w1, 7, 30), "vanishing_gradient: threshold=1e-10, num_steps=2"),
              IsEmpty());
  EXPECT_THAT(findings(40,
                       [&](Script& s) {
                         fade(bias, 0, 40)(s);
                         s[bias] = {1, 2};
                       }),
              IsEmpty());
  EXPECT_THAT(findings(40,
                       [&](Script& s) {
                         fade(w1, 7, 40)(s);
                         if (s.step >= 7) s[loss] = {1e-6F};
                       }),
              IsEmpty());
}

TEST_F(Rules, AllZeroNamesTheDeadLayerBeforeItsGradients) {
  EXPECT_THAT(findings(40,
                       [](Script& s) {
                         if (s.step >= 8) s[out1] = s[gradient_info(w2)] = {0, 0};
                       }),
              ElementsAre("all_zero fc1_output_0 8", "all_zero gradient/Net_fc2.weight 8"));
  EXPECT_THAT(findings(
                  40, [](Script& s) { s[out1][0] = 0; }, "all_zero:threshold=50"),
              ElementsAre("all_zero fc1_output_0 0"));
  EXPECT_THAT(
      findings(
          40, [](Script& s) { s[buffer] = {0, 0}; }, "all_zero:collection_names=inputs,buffers"),
      ElementsAre("all_zero Net_mask 0"));
}

TEST_F(Rules, ALayerThatStartsAtZeroUnderAWarmUpIsClean) {
  const auto warm_up = [](Script& s) {
    const auto step = static_cast<float>(s.step);
    s[rate] = {1e-6F * step};
    if (s.step < 2) s[w2] = s[out2] = {0, 0};
    if (s.step < 15) s[w1] = {1, 1};
    s[gradient_info(w1)] = {1e-10F * step * step, 0};
  };
  EXPECT_THAT(findings(40, warm_up), IsEmpty());
}

TEST_F(Rules, UnchangedTensorFindsAParameterThatShouldMove) {
  EXPECT_THAT(findings(40,
                       [](Script& s) {
                         if (s.step >= 6) s[w1] = {1, 2};
                       }),
              ElementsAre("unchanged_tensor Net_fc1.weight 6"));
  EXPECT_THAT(findings(40,
                       [](Script& s) {
                         s[w1] = {1, 2};
                         s[gradient_info(w1)] = {};
                       }),
              ElementsAre("unchanged_tensor Net_fc1.weight 0"));
  EXPECT_THAT(findings(3,
                       [](Script& s) {
                         s[w1] = {1, 2};
                         s.updates = false;
                       }),
              ElementsAre("unchanged_tensor Net_fc1.weight 0"));
  EXPECT_THAT(findings(
                  5, [](Script& s) { s[input] = {1, 2}; }, "unchanged_tensor:tensor_regex=input"),
              ElementsAre("unchanged_tensor Net_input_0 0"));
}

TEST_F(Rules, UnchangedTensorKnowsTheGoodReasonsToRest) {
  EXPECT_THAT(findings(40,
                       [](Script& s) {
                         s[w1] = {1, 2};
                         s.frozen = true;
                       }),
              IsEmpty());
  EXPECT_THAT(findings(
                  40,
                  [](Script& s) {
                    if (s.step >= 25) {
                      s[w1] = {1, 2};
                      s[rate] = {0};
                    }
                  },
                  "unchanged_tensor"),
              IsEmpty());
  const auto accumulate = [](Script& s) {
    s[w1] = {1, static_cast<float>(s.step - s.step % 16)};
    s.updates = s.step % 16 == 15;
  };
  EXPECT_THAT(findings(60, accumulate), IsEmpty());
}

TEST_F(Rules, LossNotDecreasingSeesThroughNoiseAndComesAfterItsCauses) {
  EXPECT_THAT(findings(200,
                       [&](Script& s) {
                         s[loss] = {2 + noise()};
                         if (s.step >= 50) s[w1] = {1, 2};
                       }),
              ElementsAre("unchanged_tensor Net_fc1.weight 50", "loss_not_decreasing loss 0"));
  EXPECT_THAT(findings(400, [&](Script& s) { s[loss][0] += 0.5F + noise(); }), IsEmpty());
  EXPECT_THAT(
      findings(400,
               [&](Script& s) { s[loss] = {2 - static_cast<float>(s.step) / 2000 + noise()}; }),
      IsEmpty());
  EXPECT_THAT(findings(200,
                       [&](Script& s) {
                         s[loss] = {2 + noise()};
                         if (s.step % 2 == 1) std::swap(s[rate], s[learning_rate_info(1, 0)]);
                       }),
              IsEmpty());
}

TEST_F(Rules, TwoOptimizersInOneStepAreNoGan) {
  EXPECT_THAT(findings(200,
                       [&](Script& s) {
                         s[loss] = {2 + noise()};
                         s[learning_rate_info(1, 0)] = {0.01F};
                       }),
              ElementsAre("loss_not_decreasing loss 0"));
}

TEST_F(Rules, ASignedLossNeedNotFallUnlessItIsAConstant) {
  EXPECT_THAT(findings(100, [&](Script& s) { s[loss] = {noise()}; }), IsEmpty());
  EXPECT_EQ(outcome("loss_not_decreasing").status, RuleStatus::not_evaluated);
  EXPECT_THAT(outcome("loss_not_decreasing").excuses.at(0).reason, HasSubstr("signed"));
  EXPECT_THAT(findings(100, [](Script& s) { s[loss] = {-1}; }),
              ElementsAre("loss_not_decreasing loss 0"));
}

TEST_F(Rules, NoiseThatWouldHideTheGainOfFineTuningLimitsTheVerdict) {
  const auto noisy = [&](bool pretrained) {
    return [=, this](Script& s) {
      s[loss] = {5 + 10 * noise()};
      s[bias].resize(100);
      for (float& element : s[bias])
        element = pretrained || s.step > 0 ? std::pow(noise(), 3.F) : 0;
    };
  };
  EXPECT_THAT(findings(100, noisy(true)), IsEmpty());
  EXPECT_THAT(analysis.rests_on.limits, ElementsAre(HasSubstr("its noise would hide a fall")));
  EXPECT_THAT(findings(100, noisy(false)), ElementsAre("loss_not_decreasing loss 0"));
}

TEST_F(Rules, ACollapseAfterLearningIsDatedToItsStep) {
  const auto collapse = [&](float to, int until) {
    return [=, this](Script& s) {
      const float level =
          s.step >= 300 && s.step < until ? to : 0.5F + 9 * std::exp(-s.step / 20.F);
      s[loss] = {level * (1 + noise() / 5)};
    };
  };
  EXPECT_THAT(findings(400, collapse(5, 400)),
              ElementsAre("divergence loss 300", "spike loss 300"));
  EXPECT_EQ(analysis.findings[0].severity, Severity::warning);
  EXPECT_THAT(findings(400, collapse(5, 303)), ElementsAre("spike loss 300"));
  EXPECT_THAT(findings(400, collapse(1, 400)), IsEmpty());
}

TEST_F(Rules, ALossThatIsHighInPartOfEveryEpochHasNotCollapsed) {
  const auto epochs = [&](Script& s) {
    s[loss] = {(s.step % 100 >= 80 || s.step < 10 ? 2 : 1) + noise() / 5};
  };
  EXPECT_THAT(findings(400, epochs, "divergence"), IsEmpty());
}

TEST_F(Rules, ASpikeExplainsANanOnlyIfItLastsUntilThen) {
  const auto spike_until = [](int end, const TensorInfo& spoilt) {
    return [=](Script& s) {
      s[loss][0] *= s.step >= 20 && s.step < end ? 20 : 1;
      if (s.step == 24) s[spoilt][0] = NAN;
    };
  };
  EXPECT_THAT(findings(25, spike_until(21, out2)),
              ElementsAre("exploding_tensor fc2_output_0 24", "spike loss 20"));
  EXPECT_FALSE(analysis.findings[1].consequence);
  const std::vector rules{RuleChoice::parse("spike"), RuleChoice::parse("exploding_tensor")};
  run(25, spike_until(25, input));
  EXPECT_EQ(analyze(Trial(dir), rules).findings.at(0).rule, "exploding_tensor");
  run(25, spike_until(25, out2));
  const std::vector<Finding> traced = analyze(Trial(dir), rules).findings;
  ASSERT_EQ(traced.size(), 2);
  EXPECT_EQ(traced[0].rule, "spike");
  EXPECT_EQ(traced[0].severity, Severity::error);
  EXPECT_THAT(traced[0].message,
              HasSubstr("led to a NaN or an infinity in fc2_output_0 at TRAIN step 24"));
  EXPECT_TRUE(traced[1].consequence);
}

TEST_F(Rules, ARateThatOnlyFallsIsNotSaidToRise) {
  const auto decay = [](Script& s) {
    s[rate] = {s.step < 20 ? 0.01F : 1e-16F * (1 - s.step * 1e-5F)};
  };
  EXPECT_THAT(findings(60, decay), ElementsAre("learning_rate_zero optimizer/learning_rate 20"));
  EXPECT_THAT(analysis.findings[0].message, testing::Not(HasSubstr("rises")));
}

TEST_F(Rules, ANanInTheGradientsIsNotPutOnTheBackwardPassUnlessALossWasSeen) {
  findings(3, [](Script& s) {
    s[loss] = {};
    if (s.step == 2) s[gradient_info(out2)][0] = NAN;
  });
  EXPECT_THAT(analysis.findings.at(0).message, HasSubstr("may have begun in the loss"));
  EXPECT_THAT(analysis.rests_on.limits, ElementsAre("The trial has no loss."));
}

TEST_F(Rules, AdviceNamesNoActivationThatTheModelLacks) {
  findings(20, [](Script& s) {
    s[out1] = {0, 0};
    s[gradient_info(w1)] = {1e-9F, 1e-9F};
  });
  ASSERT_EQ(analysis.findings.size(), 2);
  for (const Finding& finding : analysis.findings)
    EXPECT_THAT(finding.advice, testing::Not(testing::ContainsRegex("ReLU|sigmoid")));
}

TEST_F(Rules, AFewBadBatchesDoNotHideAFallingLoss) {
  EXPECT_THAT(findings(60,
                       [](Script& s) {
                         s[loss] = {s.step < 10 ? 0.9F : s.step % 9 == 5 ? 3.0F : 0.1F};
                       }),
              IsEmpty());
}

TEST_F(Rules, ASideWritersFindingComesAfterTheTrainersWhateverItsStep) {
  run(5, [](Script& s) {
    if (s.step == 3) s[w2][0] = NAN;
  });
  Hook evaluator(dir, {.worker = "evaluator"});
  evaluator.save_tensor("x", floats({NAN}).view());
  evaluator.close();
  EXPECT_THAT(analyze(Trial(dir)).findings,
              ElementsAre(testing::Field(&Finding::worker, "worker_0"),
                          testing::Field(&Finding::worker, "evaluator")));
}

TEST_F(Rules, AGapIsAFinding) {
  Hook hook(dir);
  hook.save_scalar("x", 1);
  hook.port().report(Note::Kind::gap, "the disk was full");
  hook.close();
  analysis = analyze(Trial(dir));
  EXPECT_TRUE(analysis.found_fault());
  EXPECT_THAT(analysis.findings.at(0).message, HasSubstr("the disk was full"));
}

TEST_F(Rules, AUsersRuleIsRankedWithTheRestAndCanExplainThem) {
  struct LargeInput : Rule {
    explicit LargeInput(const RuleParameters& parameters) : limit(parameters.number("limit")) {}
    void observe(const StepView& view) override {
      for (const Record& record : view.of(Role::input)) {
        if (record.stats.max > limit) found.push_back(view.finding(record, "It is too large."));
      }
    }
    Verdict verdict() const override { return {found}; }

    double limit;
    std::vector<Finding> found;
  };
  run(60, [](Script& s) {
    s[loss] = {1};
    if (s.step == 20) s[input][0] = 7;
  });
  std::vector<RuleChoice> rules = choose_rules();
  rules.emplace_back(
      RuleSpec{
          "large_input", Severity::error, "", "", {{"limit", "100", ""}}, create_rule<LargeInput>},
      std::map<std::string, std::string>{{"limit", "5"}});
  analysis = analyze(Trial(dir), rules);
  ASSERT_EQ(analysis.findings.size(), 2);
  EXPECT_EQ(analysis.findings[0].step.mode_step(), 20);
  EXPECT_EQ(analysis.findings[1].rule, "loss_not_decreasing");
  EXPECT_TRUE(analysis.findings[1].consequence);
}

TEST(RuleChoice, AMistakeIsNamed) {
  const auto parse = [](const char* text) { return [=] { RuleChoice::parse(text); }; };
  EXPECT_THAT(parse("all_zeros"), fails_with("did you mean 'all_zero'"));
  EXPECT_THAT(parse("all_zero:treshold=1"), fails_with("all_zero", "did you mean 'threshold'"));
  EXPECT_THAT(parse("all_zero:threshold=lots"), fails_with("threshold must be a number", "'lots'"));
  EXPECT_THAT(parse("all_zero:num_steps=0"), fails_with("num_steps", "1 or more"));
  EXPECT_THAT(parse("all_zero:50"), fails_with("param=value"));
}

}  // namespace
}  // namespace tensortap
