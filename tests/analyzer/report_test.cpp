#include <tensortap/report.hpp>

#include <cmath>
#include <fstream>

#include "synthetic_trial.hpp"

namespace tensortap {
namespace {

using Reports = InTemporaryDirectory;

TEST_F(Reports, StayUnder5MBWithEveryPartFullOfWhatTakesMostRoom) {
  const std::string long_name(1000, '<');
  const Array tiny = floats({1.23456e-30F, 2.34567e-30F});
  SyntheticWorker worker(dir);
  worker.steps(400, [&](float step) {
    for (const auto& [role, count] : {std::pair(Role::gradient, 200),
                                      {Role::layer_output, 200},
                                      {Role::loss, 20},
                                      {Role::learning_rate, 20},
                                      {Role::weight, step == 0 ? 2000 : 0}}) {
      for (int i = 0; i < count; ++i) {
        const std::string number = std::to_string(worker.batch.records.size());
        worker.add({std::string(long_name).insert(500, number), role}, tiny);
      }
    }
  });
  worker.close();
  const std::string text(10'000, '\x01');
  const Analysis analysis{
      std::vector(500, Finding{text, {}, 0, text, text, Severity::error, text, text}),
      std::vector(500, RuleOutcome{text, RuleStatus::not_evaluated, text})};
  write_report(Trial(dir), analysis, root / "report.html");
  EXPECT_THAT(file_size(root / "report.html"),
              AllOf(testing::Gt(3'000'000), testing::Lt(5'000'000)));
}

TEST_F(Reports, WithheldStatisticsShowOnlyTheirNaNs) {
  SyntheticWorker worker(dir);
  worker.steps(3, [&](float step) {
    Record& record = worker.add({"x", Role::layer_output}, floats({step == 2 ? NAN : 2 + step}));
    if (step > 0) record.flags = Record::counts_only;
  });
  worker.close();
  write_report(Trial(dir), {}, root / "report.html");
  std::ifstream file(root / "report.html");
  const std::string page(std::istreambuf_iterator<char>(file), {});
  EXPECT_THAT(page, HasSubstr(R"("cells":"2 -1 inf")"));
  EXPECT_THAT(page, HasSubstr(R"(3,"2","2","2","TRAIN step 2"])"));
}

TEST_F(Reports, ADamagedTrialLeavesNoFile) {
  SyntheticWorker worker(dir);
  worker.steps(3, [&](float step) { worker.add({"x"}, floats({step})); }).close();
  resize_file(dir / "worker_0/attempt_000000/stats_000000.h5", 100);
  EXPECT_THAT([&] { write_report(Trial(dir), {}, root / "pages/report.html"); },
              fails_with<DamagedTrial>("stats_000000.h5"));
  EXPECT_TRUE(is_empty(root / "pages"));
}

}  // namespace
}  // namespace tensortap
