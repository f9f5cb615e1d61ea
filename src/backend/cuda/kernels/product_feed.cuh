// The tiles of `product_wgmma.cuh`, and the thread that brings their operands into shared memory: the left one by TMA,
// which does the padding of a convolution too, and the weights by plain bulk copies, since they were swizzled when they
// were packed. The depth is that of the term `First` and then that of `Second`, which may have no steps.
#pragma once

#include "epilogue.cuh"
#include "hopper.cuh"

constexpr int row_blocks = tile_rows / team_size / 64;
constexpr int team_warps = 4 * team_size;
constexpr int consumer_warps = teams * team_warps;
constexpr int step_depth = row_bytes / sizeof(Element);
constexpr int steps = First::steps + Second::steps;
constexpr int cluster = pair * split;
constexpr int left_bytes = ceil_div(fetched_rows * row_bytes, 1024) * 1024;
constexpr int right_bytes = tile_columns * row_bytes;
constexpr int stage_weight_bytes = keeps_weights ? 0 : strip * right_bytes;
constexpr int stage_bytes = left_bytes + stage_weight_bytes;
constexpr int kept_bytes = keeps_weights ? steps * strip * right_bytes : 0;

constexpr int next_bytes = tile_columns * next_columns * next_element_bytes;

#if !FOLLOWED
using Main = Own;
#endif
using Writer = TileWriter<2 * row_blocks, tile_columns / 32, 8, extras_ahead, Main, stores_main>;
// When the depth is split, the blocks take turns to finish a warp's chunk, and get 1 KB of sums for it from each other.
constexpr int exchange_bytes = ceil_div(team_warps * Writer::chunks, split) * (split - 1) * 1024;

struct Shared {
  u32 base;
  DEVICE u32 left(int stage) const { return base + stage * stage_bytes; }
  DEVICE u32 right(int stage, int step) const {
    return keeps_weights ? left(stages) + step * strip * right_bytes : left(stage) + left_bytes;
  }
  DEVICE u32 next_weights() const { return left(stages) + kept_bytes; }
  DEVICE u32 exchange() const { return exchanges_in_ring ? base : left(stages); }
  DEVICE u32 full(int stage) const {
    return next_weights() + next_bytes + (exchanges_in_ring ? 0 : exchange_bytes) + 8 * stage;
  }
  DEVICE u32 empty(int stage) const { return full(stages + stage); }
  DEVICE u32 turn(int team) const { return full(2 * stages + team); }
  DEVICE u32 exchanged() const { return turn(2); }
  DEVICE u32 vacated() const { return turn(3); }
  DEVICE u32 kept() const { return turn(4); }
};

struct Span {
  int first, end;
};

/// The steps whose taps meet the image for any row of the tile.
template <class T>
DEVICE Span useful_steps(const Params& p, int row) {
  if constexpr (skips_taps) {
    const int height = T::output_extent(p, 0);
    const int top = row / T::line(p);
    const int bottom = (lesser(row + tile_rows, rows(p)) - 1) / T::line(p);
    if (top / height != bottom / height) return {0, steps};
    const int above = T::before(p, 0) - bottom % height * T::stride(0);
    const int reach = T::extent(p, 0) + T::before(p, 0) - top % height * T::stride(0);
    const int first = lesser(ceil_div(greater(above, 0), T::dilation(0)), T::size(0) - 1);
    const int end = greater(lesser(ceil_div(reach, T::dilation(0)), T::size(0)), first + 1);
    return {first * (steps / T::size(0)), end * (steps / T::size(0))};
  }
  return {0, steps};
}

/// This block's turns are `first`, `first + stride`, ... and each is a tile.
struct Work {
  int rank, first, stride, count, across;

  DEVICE explicit Work(const Params& p)
      : rank(blockIdx.x % cluster),
        first(blockIdx.x / cluster),
        stride(gridDim.x / cluster),
        across(ceil_div(columns(p), tile_columns)) {
    count = ceil_div(rows(p), tile_rows * pair) * across;
  }
  DEVICE int row(const Params& p, int turn) const {
    return (p.hints.piece(turn / across, count / across) * pair + (pair > 1 ? rank : 0)) * tile_rows;
  }
  DEVICE int column(int turn) const { return turn % across * tile_columns; }
  DEVICE Span span(const Params& p, int turn) const {
    const Span all = useful_steps<First>(p, row(p, turn));
    if (split == 1) return all;
    return {all.first + (all.end - all.first) * rank / split, all.first + (all.end - all.first) * (rank + 1) / split};
  }
};

/// Of one of the `strip` taps of a step.
DEVICE const char* weights_at(const Params& p, u32 step, int tap, int column) {
  const bool first = Second::steps == 0 || step < First::steps;
  constexpr u32 run = First::steps_per_tap;
  const i64 place = !first ? step - First::steps : strip == 1 ? step : (step / run * strip + tap) * run + step % run;
  return reinterpret_cast<const char*>(first ? First::weights(p) : Second::weights(p)) +
         (place * padded_columns + column) * row_bytes;
}

DEVICE void fetch_right(const Params& p, Shared shared, int stage, int step, int column, int rank) {
  arrive_expecting(shared.full(stage), fetched_rows * row_bytes + stage_weight_bytes);
  UNROLL for (int tap = 0; tap < strip && !keeps_weights; ++tap) {
    const u32 to = shared.right(stage, step) + tap * right_bytes;
    if constexpr (pair > 1) {
      const int half = rank * right_bytes / 2;
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
          "%4;" ::"r"(to + half),
          "l"(weights_at(p, step, tap, column) + half), "n"(right_bytes / 2), "r"(shared.full(stage)), "h"(u16{3})
          : "memory");
    } else {
      copy_bulk(to, weights_at(p, step, tap, column), right_bytes, shared.full(stage));
    }
  }
}

/// Where a tile's rows start in the left operand of a term.
template <class T>
struct Corner {
  int x, y, image;

  DEVICE Corner(const Params& p, int row) {
    // The second block of a pair may have no rows left. It still takes part, with rows that it never stores.
    x = pair > 1 && row >= rows(p) ? 0 : row;
    if constexpr (T::windowed) {
      y = x / T::line(p) % T::output_extent(p, 0) * T::stride(0) - T::before(p, 0);
      image = x / T::line(p) / T::output_extent(p, 0);
      x = x % T::line(p) * T::stride(1) - T::before(p, 1);
    }
  }

  DEVICE void fetch(const TensorMap& map, Shared shared, int stage, u32 step) const {
    if constexpr (T::windowed) {
      const u32 tap = step / T::steps_per_tap * strip;
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
          "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared.left(stage)),
          "l"(&map), "r"(shared.full(stage)), "r"(step % T::steps_per_tap * step_depth), "r"(x), "r"(y), "r"(image),
          "h"(static_cast<u16>(tap % T::size(1) * T::dilation(1))),
          "h"(static_cast<u16>(tap / T::size(1) * T::dilation(0)))
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::
              "r"(shared.left(stage)),
          "l"(&map), "r"(shared.full(stage)), "r"(step * step_depth), "r"(x)
          : "memory");
    }
  }
};

struct Corners {
  Corner<First> first;
  Corner<Second> second;

  DEVICE Corners(const Params& p, int row) : first(p, row), second(p, row) {}
  DEVICE void fetch(const Params& p, Shared shared, int stage, int step) const {
    if (Second::steps == 0 || step < First::steps) {
      first.fetch(p.map[0], shared, stage, step);
    } else {
      second.fetch(p.map[Second::steps > 0 ? 1 : 0], shared, stage, step - First::steps);
    }
  }
};

/// Weights need not wait for the kernel before. Returns how many steps' worth are on their way into the ring; the rest
/// go into L2, shared out among the blocks that have these columns.
DEVICE int fetch_first_weights(const Params& p, Shared shared, const Work& work, Span span) {
  const int lane = threadIdx.x % 32;
  const int column = work.column(work.first);
  const int early = lesser(stages, span.end - span.first);
  if (kept_bytes + next_bytes > 0 && lane == 0) arrive_expecting(shared.kept(), kept_bytes + next_bytes);
  if constexpr (keeps_weights) {
    for (int i = 0; i < steps * strip && lane == 0; ++i) {
      copy_bulk(shared.right(0, 0) + i * right_bytes, weights_at(p, i / strip, i % strip, column), right_bytes,
                shared.kept());
    }
  } else {
    const int sharers = greater(1, work.stride / work.across);
    for (int i = (span.first + early) * strip + work.first / work.across + lane * sharers; i < span.end * strip;
         i += 32 * sharers) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(weights_at(p, i / strip, i % strip, column)),
                   "n"(right_bytes));
    }
  }
  for (int i = 0; i < early && lane == 0; ++i) fetch_right(p, shared, i, span.first + i, column, work.rank);
#if FOLLOWED
  if (lane == 0) copy_bulk(shared.next_weights(), next_weights(p), next_bytes, shared.kept());
#endif
  return early;
}

DEVICE void produce(const Params& p, Shared shared, const Work& work) {
  Span span = work.span(p, work.first);
  const int early = fetch_first_weights(p, shared, work, span);
  if (threadIdx.x % 32 != 0) return;
  Corners corners(p, work.row(p, work.first));
  await_inputs();

  Cursor<stages> cursor;
#pragma unroll 1
  for (int i = 0; i < early; ++i, cursor.advance()) corners.fetch(p, shared, cursor.stage, span.first++);
  for (int turn = work.first;;) {
    const int column = work.column(turn);
#pragma unroll 1
    for (int step = span.first; step < span.end; ++step, cursor.advance()) {
      await_phase(shared.empty(cursor.stage), cursor.phase ^ 1);
      fetch_right(p, shared, cursor.stage, step, column, work.rank);
      corners.fetch(p, shared, cursor.stage, step);
    }
    turn += work.stride;
    if (turn >= work.count) return;
    span = work.span(p, turn);
    corners = Corners(p, work.row(p, turn));
  }
}
