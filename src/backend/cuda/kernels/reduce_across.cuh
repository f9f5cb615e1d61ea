// Reduces axes other than the adjacent one, as a global pool of a channels-last image does. `across` threads cover
// adjacent columns, the rest of the block shares out the reduced positions, and so do the `split` blocks of a cluster.
#include "cluster.cuh"
#include "reduction.cuh"

constexpr int warps = threads / 32;

DEVICE void compute(const Params& p) {
  __shared__ float partial[warps][across * width];
  __shared__ __align__(16) float gathered[split][across * width];
  __shared__ u64 arrived;
  const int part = blockIdx.x % split;
  const Index tile = p.hints.own_piece(split);
  const Index tiles_per_row = ceil_div(columns(p), across * width);
  const Index row = tile / tiles_per_row;
  const Index first = tile % tiles_per_row * across * width;
  const Index column = first + static_cast<int>(threadIdx.x % across) * width;
  if constexpr (split > 1) {
    if (threadIdx.x == 0) {
      barrier_init(shared_address(&arrived), 1);
      arrive_expecting(shared_address(&arrived), sizeof(gathered));
      publish_barriers();
    }
    cluster_arrive();
    cluster_wait();
  }
  await_inputs();

  float totals[width];
  UNROLL for (float& total : totals) total = neutral<kind, float>();
  constexpr int down = threads / across;
  constexpr int batch = 8;
  const auto* start = In::data(p) + (In::row(p, row) + In::column(p, column));
  for (Index base = part * down + threadIdx.x / across; base < length(p) && column < columns(p);
       base += batch * down * split) {
    PackOf<In, width> loaded[batch];
    UNROLL for (int j = 0; j < batch; ++j) {
      const Index at = base + j * down * split;
      if (at < length(p)) loaded[j].read<width>(0, start + reduced_offset(p, at));
    }
    UNROLL for (int j = 0; j < batch; ++j) {
      if (kind > mean && base + j * down * split >= length(p)) break;
      UNROLL for (int i = 0; i < width; ++i) totals[i] = combine<kind>(totals[i], loaded[j][i]);
    }
  }
  UNROLL for (int i = 0; i < width; ++i) {
    UNROLL for (int mask = 16; mask >= across; mask /= 2) {
      totals[i] = combine<kind>(totals[i], shuffle_xor(totals[i], mask));
    }
    if (threadIdx.x % 32 < across) partial[threadIdx.x / 32][threadIdx.x % 32 * width + i] = totals[i];
  }
  __syncthreads();

  const int mine = threadIdx.x * 4;
  if (mine >= across * width) return;
  Result results[4];
  const auto combine_rows = [&](const float(*values)[across * width], int count) {
    UNROLL for (int i = 0; i < 4; ++i) {
      results[i] = values[0][mine + i];
      UNROLL for (int j = 1; j < count; ++j) results[i] = combine<kind>(results[i], values[j][mine + i]);
    }
  };
  combine_rows(partial, warps);
  if constexpr (split > 1) {
    send(shared_address(&gathered[part][mine]), shared_address(&arrived), 0, results);
    if (part != 0) return;
    await_phase(shared_address(&arrived), 0);
    combine_rows(gathered, split);
  }
  UNROLL for (Result& result : results) result = conclude<kind>(result, length(p));
  if (first + mine < columns(p)) finish<4>(p, row, first + mine, columns(p), results);
}
