// The implicit GEMM for Hopper. One thread feeds a ring of `stages` tiles: the left operand by TMA, which does the
// padding of a convolution too, and the weights by plain bulk copies, since they were swizzled when they were packed.
// A team of `team_size` warpgroups multiplies a tile with wgmma, and blocks stay for tile after tile.
//   teams = 2   two teams take turns, so that one's epilogue runs beside the other's main loop
//   pair = 2    two blocks with the same columns each fetch half of the weights for both
//   split > 1   the blocks of a cluster share the depth of one tile, and add up their sums in a fixed order
#include "cluster.cuh"
#include "epilogue.cuh"

constexpr int row_blocks = tile_rows / team_size / 64;
constexpr int team_warps = 4 * team_size;
constexpr int consumer_warps = teams * team_warps;
constexpr int left_bytes = tile_rows * row_bytes;
constexpr int right_bytes = tile_columns * row_bytes;
constexpr int stage_bytes = left_bytes + right_bytes;
constexpr int step_depth = row_bytes / sizeof(Element);
constexpr int steps = taps * steps_per_tap;
constexpr int cluster = pair * split;

using Writer = TileWriter<2 * row_blocks, tile_columns / 32, 8, extras_ahead>;
// When the depth is split, the blocks take turns to finish a warp's chunk, and get 1 KB of sums for it from each.
constexpr int shares = ceil_div(team_warps * Writer::chunks, split);
constexpr int exchange_bytes = split > 1 ? shares* split * 1024 : 0;

struct Shared {
  u32 base;
  DEVICE u32 left(int stage) const { return base + stage * stage_bytes; }
  DEVICE u32 right(int stage) const { return left(stage) + left_bytes; }
  DEVICE u32 exchange() const { return left(stages); }
  DEVICE u32 full(int stage) const { return exchange() + exchange_bytes + 8 * stage; }
  DEVICE u32 empty(int stage) const { return full(stages + stage); }
  DEVICE u32 turn(int team) const { return full(2 * stages + team); }
  DEVICE u32 exchanged() const { return turn(2); }
};

struct Cursor {
  int stage = 0;
  int phase = 0;

  DEVICE void advance() {
    if (++stage == stages) stage = 0, phase ^= 1;
  }
  DEVICE void skip(int count) {
    phase ^= (stage + count) / stages % 2;
    stage = (stage + count) % stages;
  }
};

/// This block's tiles are `first`, `first + stride`, ... and its steps of each are [first_step, end_step).
struct Work {
  int rank, first, stride, count, across, first_step, end_step;

  DEVICE explicit Work(const Params& p)
      : rank(blockIdx.x % cluster),
        first(blockIdx.x / cluster),
        stride(gridDim.x / cluster),
        across(ceil_div(columns(p), tile_columns)),
        first_step(split > 1 ? steps * rank / split : 0),
        end_step(split > 1 ? steps * (rank + 1) / split : steps) {
    count = ceil_div(rows(p), tile_rows * pair) * across;
  }
  DEVICE int row(int tile) const { return (tile / across * pair + (pair > 1 ? rank : 0)) * tile_rows; }
  DEVICE int column(int tile) const { return tile % across * tile_columns; }
};

DEVICE const char* weights_at(const Params& p, int step, int column) {
  return reinterpret_cast<const char*>(weights(p)) + (static_cast<i64>(step) * padded_columns + column) * row_bytes;
}

DEVICE void fetch_right(const Params& p, Shared shared, int stage, int step, int column, int rank) {
  arrive_expecting(shared.full(stage), stage_bytes);
  if constexpr (pair > 1) {
    const int half = rank * right_bytes / 2;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
        "%4;" ::"r"(shared.right(stage) + half),
        "l"(weights_at(p, step, column) + half), "n"(right_bytes / 2), "r"(shared.full(stage)), "h"(u16{3})
        : "memory");
  } else {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared.right(stage)),
                 "l"(weights_at(p, step, column)), "n"(right_bytes), "r"(shared.full(stage))
                 : "memory");
  }
}

/// Where a tile's rows start in the left operand. The second block of a pair may have no rows left. It still takes
/// part, with rows that it never stores.
#if WINDOWED
struct Corner {
  int x, y, image;

  DEVICE Corner(const Params& p, int row) {
    if (pair > 1 && row >= rows(p)) row = 0;
    x = row % output_extent(p, 1) * stride(1) - before(p, 1);
    y = row / output_extent(p, 1) % output_extent(p, 0) * stride(0) - before(p, 0);
    image = row / output_extent(p, 1) / output_extent(p, 0);
  }

  DEVICE void fetch(const Params& p, Shared shared, int stage, u32 step) const {
    const u32 tap = step / steps_per_tap;
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
        "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared.left(stage)),
        "l"(&p.map[0]), "r"(shared.full(stage)), "r"(step % steps_per_tap * step_depth), "r"(x), "r"(y), "r"(image),
        "h"(static_cast<u16>(tap % size(1) * dilation(1))), "h"(static_cast<u16>(tap / size(1) * dilation(0)))
        : "memory");
  }
};
#else
struct Corner {
  int row;

  DEVICE Corner(const Params& p, int first) : row(pair > 1 && first >= rows(p) ? 0 : first) {}

  DEVICE void fetch(const Params& p, Shared shared, int stage, int step) const {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(
            shared.left(stage)),
        "l"(&p.map[0]), "r"(shared.full(stage)), "r"(step * step_depth), "r"(row)
        : "memory");
  }
};
#endif

DEVICE void produce(const Params& p, Shared shared, const Work& work) {
  // Weights need not wait for the kernel before: the first go into the ring, and the rest into L2, shared out among
  // the blocks that have these columns.
  const int early = lesser(stages, work.end_step - work.first_step);
  const int sharers = greater(1, work.stride / work.across);
  for (int step = work.first_step + early + work.first / work.across + threadIdx.x % 32 * sharers; step < work.end_step;
       step += 32 * sharers) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(weights_at(p, step, work.column(work.first))),
                 "n"(right_bytes));
  }
  if (threadIdx.x % 32 != 0) return;
  for (int i = 0; i < early; ++i) fetch_right(p, shared, i, work.first_step + i, work.column(work.first), work.rank);
  Corner corner(p, work.row(work.first));
  await_inputs();

  Cursor cursor;
  int step = work.first_step;
#pragma unroll 1
  for (; step < work.first_step + early; ++step, cursor.advance()) corner.fetch(p, shared, cursor.stage, step);
  for (int tile = work.first; tile < work.count; step = work.first_step) {
    const int column = work.column(tile);
#pragma unroll 1
    for (; step < work.end_step; ++step, cursor.advance()) {
      await_phase(shared.empty(cursor.stage), cursor.phase ^ 1);
      fetch_right(p, shared, cursor.stage, step, column, work.rank);
      corner.fetch(p, shared, cursor.stage, step);
    }
    tile += work.stride;
    corner = Corner(p, work.row(tile));
  }
}

/// Describes rows of `row_bytes`, swizzled over their whole width.
DEVICE u64 descriptor(u32 address) {
  constexpr u64 swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  return swizzle << 62 | u64{8 * row_bytes / 16} << 32 | 1 << 16 | (address & 0x3ffff) / 16;
}

using Sums = float[row_blocks][tile_columns / 2];

/// Keeps the compiler from touching sums that the tensor cores are still writing.
DEVICE void pin(Sums& sums) {
  UNROLL for (auto& block : sums) { UNROLL for (float& value : block) asm volatile("" : "+f"(value)::"memory"); }
}

DEVICE void release(Shared shared, int stage) {
  const int lane = threadIdx.x % 32;
  if constexpr (pair > 1) {
    if (lane < pair) arrive_in_block(shared.empty(stage), lane);
  } else {
    if (lane == 0) arrive(shared.empty(stage));
  }
}

DEVICE void multiply_tile(Sums& sums, Shared shared, Cursor& cursor, int count, int first_row, int team) {
  int previous = 0;
  pin(sums);
#pragma unroll 1
  for (int step = 0; step < count; ++step, cursor.advance()) {
    const u64 a = descriptor(shared.left(cursor.stage) + first_row * row_bytes);
    const u64 b = descriptor(shared.right(cursor.stage));
    await_phase(shared.full(cursor.stage), cursor.phase);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int k = 0; k < row_bytes / 32; ++k) {
      UNROLL for (int i = 0; i < row_blocks; ++i) {
        wgmma(sums[i], a + i * 64 * row_bytes / 16 + 2 * k, b + 2 * k, k > 0 || step > 0);
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (step > 0) release(shared, previous);
    previous = cursor.stage;
  }
  if (teams > 1 && threadIdx.x % 32 == 0) arrive(shared.turn(team ^ 1));
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
  release(shared, previous);
}

DEVICE void consume(const Params& p, Shared shared, const Work& work, int warp) {
  const int team = teams > 1 ? warp / team_warps : 0;
  const int member = warp % team_warps;
  const int lane = threadIdx.x % 32;
  const int first_row = member / 4 * row_blocks * 64;
  const auto unit = [&](int chunk) { return member * Writer::chunks + chunk; };
  const auto mine = [&](int chunk) { return split == 1 || unit(chunk) % split == work.rank; };
  const auto slot = [&](int chunk, int from) {
    return shared.exchange() + (unit(chunk) / split * split + from) * 1024 + lane * 16;
  };

  Cursor cursor;
  cursor.skip(team * steps);
  int round = 0;
  for (int tile = work.first + team * work.stride; tile < work.count; tile += teams * work.stride, ++round) {
    Writer writer(p, work.column(tile), columns(p));
    UNROLL for (int i = 0; i < 2 * row_blocks; ++i) {
      const int row = work.row(tile) + first_row + i / 2 * 64 + member % 4 * 16 + i % 2 * 8 + lane / 4;
      writer.rows[i] = row < rows(p) ? row : -1;
    }
    if (round == 0) await_inputs();
    writer.prefetch(p, mine);

    Sums sums;
    if (teams > 1) await_phase(shared.turn(team), (round + team + 1) % 2);
    multiply_tile(sums, shared, cursor, work.end_step - work.first_step, first_row, team);
    if (teams > 1) cursor.skip(steps);

    const auto own_sums = [&](int row, int group, float(&values)[8]) {
      UNROLL for (int i = 0; i < 8; ++i) values[i] = sums[row / 2][16 * group + i / 2 * 4 + row % 2 * 2 + i % 2];
    };
    if constexpr (split == 1) {
      writer.write(p, own_sums);
    } else {
      UNROLL for (int chunk = 0; chunk < Writer::chunks; ++chunk) {
        float values[8];
        own_sums(chunk % (2 * row_blocks), chunk / (2 * row_blocks), values);
        send(slot(chunk, work.rank), shared.exchanged(), unit(chunk) % split, values);
        send(slot(chunk, work.rank) + 512, shared.exchanged(), unit(chunk) % split, values + 4);
      }
      await_phase(shared.exchanged(), 0);
      const auto all_sums = [&](int row, int group, float(&values)[8]) {
        UNROLL for (int i = 0; i < 2 * split; ++i) {
          float part[4];
          asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                       : "=f"(part[0]), "=f"(part[1]), "=f"(part[2]), "=f"(part[3])
                       : "r"(slot(group * 2 * row_blocks + row, 0) + 512 * i));
          UNROLL for (int j = 0; j < 4; ++j) values[i % 2 * 4 + j] = i < 2 ? part[j] : values[i % 2 * 4 + j] + part[j];
        }
      };
      writer.write(p, all_sums, mine);
      break;
    }
  }
}

KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared{shared_address(memory)};
  const Work work(p);
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x == consumer_warps * 32) asm volatile("prefetch.tensormap [%0];" ::"l"(&p.map[0]));
  if (threadIdx.x < stages) {
    barrier_init(shared.full(threadIdx.x), 1);
    barrier_init(shared.empty(threadIdx.x), team_warps * pair);
  }
  if (teams > 1 && threadIdx.x < teams) barrier_init(shared.turn(threadIdx.x), team_warps);
  if (split > 1 && threadIdx.x == 0) {
    barrier_init(shared.exchanged(), 1);
    arrive_expecting(shared.exchanged(), ceil_div(team_warps * Writer::chunks - work.rank, split) * split * 1024);
  }
  publish_barriers();
  if constexpr (cluster > 1) {
    cluster_arrive();
    cluster_wait();
  } else {
    __syncthreads();
  }

  if (warp >= consumer_warps) {
    if constexpr (moves_registers) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == consumer_warps) produce(p, shared, work);
    __syncwarp();
    // A block must stay while the other of its pair may still signal its barriers.
    if constexpr (pair > 1) cluster_arrive(), cluster_wait();
  } else {
    if constexpr (moves_registers) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(p, shared, work, warp);
    if constexpr (pair > 1) cluster_arrive(), cluster_wait();
  }
}
