#include "runtime/arena.h"

#include <gtest/gtest.h>

#include <random>

namespace kiln::runtime {
namespace {

TEST(Arena, AChainNeedsRoomForTwo) {
  const ArenaPlan plan = plan_arena({{1000, 0, 1}, {1000, 1, 2}, {0, 0, 4}, {1000, 2, 3}, {1000, 3, 4}});
  EXPECT_EQ(plan.bytes, 2048);
  EXPECT_EQ(plan.live_peak, 2048);
}

TEST(Arena, LiveBlocksNeverOverlapAndLittleIsWasted) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {  // The first has too many blocks to compare each pair.
    std::vector<Lifetime> blocks;
    for (size_t step = 0; step < (trial == 0 ? 50'000 : 40); ++step) {
      blocks.push_back(
          {(random() % 5000 + 1) << random() % 6, step, step + 1 + (random() % 4 == 0 ? random() % 12 : 0)});
    }
    const ArenaPlan plan = plan_arena(blocks);
    EXPECT_LE(plan.bytes, plan.live_peak * (trial == 0 ? 6 : 5) / 4);
    for (size_t a = 0; a < blocks.size(); ++a) {
      ASSERT_EQ(plan.offsets[a] % arena_alignment, 0);
      ASSERT_LE(plan.offsets[a] + blocks[a].bytes, plan.bytes);
      for (size_t b = a + 1; b < blocks.size() && blocks[b].first <= blocks[a].last; ++b) {
        ASSERT_TRUE(plan.offsets[a] + blocks[a].bytes <= plan.offsets[b] ||
                    plan.offsets[b] + blocks[b].bytes <= plan.offsets[a]);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::runtime
