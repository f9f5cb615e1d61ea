#include "backend/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "core/error.h"
#include "support/failure.h"

namespace kiln::cpu {
namespace {

bool runs_each_task_once(ThreadPool& pool, int64_t count) {
  std::vector<std::atomic<int>> runs(count);
  Workspace workspace;
  pool.run(count, [&](int64_t task, Workspace&) { ++runs[task]; }, workspace);
  return std::ranges::all_of(runs, [](const std::atomic<int>& times) { return times == 1; });
}

/// One task for each thread, none of which ends before all have begun.
void run_on_every_thread(ThreadPool& pool, const Task& task) {
  std::atomic<int> begun = 0;
  const auto meet = [&](int64_t number, Workspace& own) {
    ++begun;
    while (begun < pool.threads()) std::this_thread::yield();
    task(number, own);
  };
  Workspace workspace;
  pool.run(pool.threads(), meet, workspace);
}

bool flushes_denormals() {
  const volatile float least = std::numeric_limits<float>::min();
  return std::bit_cast<uint32_t>(least / 2) == 0;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (const int64_t count : {0, 1, 2, 3, 7, 1000}) EXPECT_TRUE(runs_each_task_once(pool, count)) << count;
  }
}

TEST(ThreadPool, WakesWorkersThatSleepAndGivesEachItsOwnWorkspace) {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::array<Workspace*, 3> seen{};
  run_on_every_thread(pool, [&](int64_t task, Workspace& workspace) { seen[task] = &workspace; });
  EXPECT_TRUE(seen[0] != seen[1] && seen[1] != seen[2] && seen[0] != seen[2]);
}

TEST(ThreadPool, OthersTakeTheTasksOfAThreadThatIsHeldUp) {
  ThreadPool pool(2);
  std::atomic<int> done = 0;
  const auto first_waits_for_the_rest = [&](int64_t task, Workspace&) {
    while (task == 0 && done < 9) std::this_thread::yield();
    ++done;
  };
  Workspace workspace;
  pool.run(10, first_waits_for_the_rest, workspace);
  EXPECT_EQ(done, 10);
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  for (const int threads : {4, 14}) {
    ThreadPool pool(threads);
    std::atomic<int> wrong = 0;
    std::vector<std::thread> callers(threads == 4 ? 3 : 12);
    for (std::thread& caller : callers) {
      caller = std::thread([&] {
        for (int round = 0; round < 200; ++round) wrong += runs_each_task_once(pool, round % 50) ? 0 : 1;
      });
    }
    for (std::thread& caller : callers) caller.join();
    EXPECT_EQ(wrong, 0);
  }
}

TEST(ThreadPool, HandsAFailureToTheCallerAndCarriesOn) {
  ThreadPool pool(3);
  const auto work = [&] { run_on_every_thread(pool, [](int64_t, Workspace&) { fail_machine("out of memory"); }); };
  EXPECT_TRUE(testing::fails_with(work, {"out of memory"}));
  EXPECT_TRUE(runs_each_task_once(pool, 100));
}

TEST(ThreadPool, FlushesDenormalsOnlyInsideItsTasks) {
  ThreadPool pool(2);
  std::atomic<int> flushing = 0;
  run_on_every_thread(pool, [&](int64_t, Workspace&) { flushing += flushes_denormals() ? 1 : 0; });
  EXPECT_EQ(flushing, 2);
  EXPECT_FALSE(flushes_denormals());
}

}  // namespace
}  // namespace kiln::cpu
