// Statistics keep to max_trial_bytes and to the floor on free space.

#include <cmath>

#include "disk_calls.hpp"
#include "scenario.hpp"

namespace tensortap {
namespace {

class Thinned : public TrialTest {
 protected:
  /// Saves a loss, a mask and 20 layers at each step. From `nan_step` on, all of them have a NaN.
  void run(Writer& writer, int64_t first, int64_t end, int64_t nan_step) {
    constexpr uint32_t tensors = 22;
    writer.define(0, {"loss", Role::loss});
    for (uint32_t tensor = 1; tensor < tensors; ++tensor)
      writer.define(tensor, {std::to_string(tensor), Role::layer_output});
    for (int64_t step = first; step < end; ++step) {
      StepBatch batch{{.counters = {{step, step}}, .mode = Mode::train}};
      for (uint32_t tensor = 0; tensor < tensors; ++tensor) {
        const double value = static_cast<float>(random_() % 100000) / 7;
        batch.records.push_back({.tensor = tensor,
                                 .order = tensor,
                                 .stats = {.count = 9,
                                           .nan_count = step >= nan_step ? 1 : 0,
                                           .negative_inf_count = tensor == 1 ? 1 : 0,
                                           .max = value,
                                           .sum = value,
                                           .checksum = random_()}});
      }
      writer.append(batch);
      if (step % 50 != 0) continue;
      writer.flush();
      most_bytes = std::max(most_bytes, bytes());
      after_flush();
    }
  }

  size_t bytes() const {
    size_t sum = 0;
    for (const auto& entry : fs::recursive_directory_iterator(dir))
      sum += entry.is_regular_file() ? entry.file_size() : 0;
    return sum;
  }

  std::vector<int64_t> steps_of(const std::string& name) const {
    return Trial(dir).tensor(name).steps();
  }

  size_t most_bytes = 0;
  std::function<void()> after_flush = [] {};

 private:
  std::mt19937_64 random_{3};
  DiskCalls no_syncs_{[](auto&&) { return 0; }};
};

TEST_F(Thinned, LossesOutlastTheRestAndTheFirstNanIsKeptWhole) {
  constexpr size_t cap = 1'000'000;
  Writer writer(dir, {.max_bytes = cap});
  run(writer, 0, 6000, 5900);
  EXPECT_THAT(writer.close({{6000, 6000}}), HasSubstr("max_trial_bytes"));
  EXPECT_LE(most_bytes, cap);
  EXPECT_EQ(steps_of("loss").size(), 6000);
  const std::vector<int64_t> layer = steps_of("5");
  EXPECT_THAT(layer, AllOf(Contains(5900), Contains(5901), Not(Contains(5999))));

  const std::vector<Note> notes = Trial(dir).notes();
  ASSERT_EQ(notes.size(), 1);
  EXPECT_THAT(notes[0].text,
              AllOf(HasSubstr("max_trial_bytes"), HasSubstr("statistics are thinned")));
  const int64_t first_lost = notes[0].counters[Mode::global];
  EXPECT_EQ(layer.at(first_lost - 1), first_lost - 1);
  EXPECT_GT(layer.at(first_lost), first_lost);
  EXPECT_EQ(notes[0].last_step, 5999);
}

TEST_F(Thinned, TheCapHoldsForALongRunThatIsResumedAndANanStillGetsThrough) {
  constexpr size_t cap = 300'000;
  for (const int64_t first : {0, 10'000}) {
    Writer writer(dir, {.resume = true, .max_bytes = cap});
    run(writer, first, first + 10'000, 19'990);
    writer.close({{first + 10'000, first + 10'000}});
  }
  EXPECT_LE(most_bytes, cap + 100'000);
  EXPECT_LE(bytes(), cap + 30'000);
  EXPECT_LT(steps_of("loss").size(), 10'000);
  EXPECT_EQ(Trial(dir).tensor("7").sample(19'990).stats.nan_count, 1);
  EXPECT_THAT(Trial(dir).notes(),
              Contains(testing::Field(&Note::text, HasSubstr("losses are thinned"))));
}

TEST_F(Thinned, StatisticsLeaveRoomForCheckpointsAndComeBackWhenThereIsMore) {
  size_t free = 2'000'000;  // Half of it is for checkpoints.
  claimed_disk_size = {1'000'000'000, free};
  after_flush = [&] { claimed_disk_size->free = free - bytes(); };
  Writer writer(dir);
  run(writer, 0, 6000, INT64_MAX);
  EXPECT_LE(most_bytes, 1'000'000 + 1'000'000 / 32);
  free *= 10;
  run(writer, 6000, 6200, INT64_MAX);
  writer.close({{6200, 6200}});
  claimed_disk_size.reset();
  EXPECT_THAT(Trial(dir).notes().at(0).text,
              AllOf(HasSubstr("thinned"), HasSubstr("for checkpoints")));
  EXPECT_EQ(Trial(dir).tensor("5").prev_steps(6199, 100).front(), 6100);
  EXPECT_FALSE(in_gap(Trial(dir), 6100));
}

}  // namespace
}  // namespace tensortap
