#include <malloc.h>

#include <atomic>
#include <thread>

#include "disk_calls.hpp"
#include "scenario.hpp"

namespace tensortap {
namespace {

using Memory = TrialTest;

size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

/// Lets a hook with a 4 MiB buffer run into a disk that has stopped, and then lets the disk go.
/// Returns how much the heap had grown by then.
size_t growth_while_the_disk_stalls(const fs::path& dir, size_t elements, int steps) {
  std::atomic<bool> stalled = false;
  const DiskCalls slow([&](auto&&) {
    stalled.wait(true);
    return 0;
  });
  Hook hook(dir, {.max_buffer_bytes = 4 << 20});
  train(hook, 0, elements);
  hook.flush();
  const size_t before = heap_bytes();
  stalled = true;
  std::atomic<int> done = 1;
  std::thread training([&] {
    for (; done < steps; ++done) train(hook, done, elements);
  });
  for (int seen = 0; std::exchange(seen, done) != done;)
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  EXPECT_LT(done, steps);
  const size_t after = std::max(heap_bytes(), before);
  stalled = false;
  stalled.notify_all();
  training.join();
  EXPECT_TRUE(hook.close());
  EXPECT_EQ(Trial(dir).tensor("w").series(Statistic::max).values, up_to(steps));
  return after - before;
}

TEST_F(Memory, AStalledDiskHoldsItAtTheBufferForLargeTensors) {
  // The waiting step itself holds two copies of its tensor.
  EXPECT_LT(growth_while_the_disk_stalls(dir, 1 << 18, 40), (4 + 2 + 2) << 20);
}

TEST_F(Memory, AStalledDiskHoldsItAtTheBufferForTinyTensors) {
  EXPECT_LT(growth_while_the_disk_stalls(dir, 3, 12000), (4 + 2) << 20);
}

TEST_F(Memory, ItAndOpenFilesStayFlatOverAMillionSteps) {
  Hook hook(dir, {.max_buffer_bytes = 1 << 20});
  const Array weight = floats({1, 2, 3});
  const auto run = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      const auto scope = hook.step(Mode::train);
      hook.port().record(hook.port().declare({"weight", Role::weight}), weight.view());
      if (step % 5000 == 0) hook.save_tensor("whole", weight.view());
    }
    hook.flush();
    return std::pair(heap_bytes(), open_files());
  };
  const auto [heap, files] = run(300'000);  // By now a journal has filled and been sealed.
  const int more = rounds(700'000, 10'000'000);
  const auto [later_heap, later_files] = run(more);
  EXPECT_LT(later_heap, heap + (1 << 20));
  EXPECT_EQ(later_files, files);
  EXPECT_TRUE(hook.close());
  EXPECT_EQ(Trial(dir).steps().size(), 300'000 + more);
}

TEST_F(Memory, AJournalThatCannotBeReplacedStopsGrowing) {
  bool failing = false;
  const DiskCalls fail([&](const DiskCall& call) {
    return failing && call.path.filename().string().ends_with(".log.tmp") ? EMFILE : 0;
  });
  SimpleRun run(dir, {.segment_records = 10});
  failing = true;
  run.steps(0, 100);
  run.writer.flush();
  failing = false;
  run.steps(100, 110);
  EXPECT_THAT(run.writer.close(run.counters), HasSubstr("journal_000001"));
  EXPECT_EQ(Trial(dir).steps().size(), 15 + 10);
  expect_right_or_in_gap(dir, 110);
}

}  // namespace
}  // namespace tensortap
