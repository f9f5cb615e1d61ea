// Each row is settled a chunk of `threads` candidates at a time, from candidate `p.number` on, by two launches. The
// first compares each candidate with the boxes kept so far, and with those before it in the chunk. The second then has
// only bits to go through in order.
#include "epilogue.cuh"

constexpr int warps = threads / 32;

/// The scratch of one row.
struct Row {
  DEVICE Row(const Params& p, Index row)
      : pitch(fn::min<Index>(length(p), threads)),
        kept_count(static_cast<i64*>(p.area[0]) + row),
        kept(static_cast<float4*>(p.area[1]) + row * length(p)),
        overlapped(static_cast<u32*>(p.area[2]) + row * ceil_div(pitch, 32) * pitch),
        survives(static_cast<u8*>(p.area[3]) + row * pitch),
        kept_before(p.number == 0 ? 0 : *kept_count) {}

  Index pitch;
  i64* kept_count;
  float4* kept;
  u32* overlapped;  ///< [word][candidate]: a bit for each earlier candidate of the chunk.
  u8* survives;     ///< Whether it names a box, and earlier chunks let it stay.
  i64 kept_before;
};

/// Returns false, with a box that overlaps nothing, if the candidate names none.
DEVICE bool read_box(const Params& p, Index row, Index candidate, float4& box) {
  box = {0, 0, 0, 0};
  const i64 number = load<Order, 1>(p, row, candidate, length(p))[0];
  if (number < 0 || number >= box_count(p)) return false;
  const auto corners = load<Boxes, 4>(p, row / classes(p) * box_count(p) + number, 0, 4);
  box = {corners[0], corners[1], corners[2], corners[3]};
  return true;
}

/// No product is fused into a sum, so that a ratio on the threshold goes the same way on every device.
DEVICE bool overlaps(const float4& a, const float4& b, float greatest_ratio) {
  const float height = fminf(a.z, b.z) - fmaxf(a.x, b.x);
  const float shared = __fmul_rn(height, fminf(a.w, b.w) - fmaxf(a.y, b.y));
  if (!(height > 0 && shared > 0)) return false;
  const float areas = __fadd_rn(__fmul_rn(a.z - a.x, a.w - a.y), __fmul_rn(b.z - b.x, b.w - b.y));
  return __fdiv_rn(shared, __fsub_rn(areas, shared)) > greatest_ratio;
}

/// A warp for each candidate.
DEVICE void compare(const Params& p, int chunk) {
  const int blocks_in_row = ceil_div(chunk, warps);
  const Index row = blockIdx.x / blocks_in_row;
  const int own = blockIdx.x % blocks_in_row * warps + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (own >= chunk) return;
  const Row scratch(p, row);
  const float greatest_ratio = widen(*threshold(p));
  float4 box;
  bool survives = read_box(p, row, p.number + own, box) && scratch.kept_before < *limit(p);
  if (survives) {
#pragma unroll 4
    for (Index i = lane; i < scratch.kept_before; i += 32) survives &= !overlaps(box, scratch.kept[i], greatest_ratio);
  }
  survives = __all_sync(~0U, survives);
  if (lane == 0) scratch.survives[own] = survives;
  for (int word = 0; survives && word <= own / 32; ++word) {
    const int earlier = 32 * word + lane;
    float4 other;
    const bool hit =
        earlier < own && read_box(p, row, p.number + earlier, other) && overlaps(box, other, greatest_ratio);
    const u32 bits = __ballot_sync(~0U, hit);
    if (lane == 0) scratch.overlapped[word * scratch.pitch + own] = bits;
  }
}

/// A block for each row, and a thread for each candidate. The warps decide one after the other.
DEVICE void decide(const Params& p, int chunk) {
  __shared__ u32 chosen[warps];
  const Index row = blockIdx.x;
  const int own = threadIdx.x;
  const Row scratch(p, row);
  bool stays = own < chunk && scratch.survives[own] != 0;
  u32 overlapped[warps];
  UNROLL for (int word = 0; word < warps; ++word) {
    overlapped[word] = stays && word <= own / 32 ? scratch.overlapped[word * scratch.pitch + own] : 0;
  }
  int ahead = 0;  // How many of the chunk stay before this one.
  UNROLL for (int word = 0; word < warps; ++word) {
    if (own / 32 == word) {
      // After n rounds the first n lanes are right, and only the right answer repeats itself.
      u32 guess;
      u32 next = __ballot_sync(~0U, stays);
      do {
        guess = next;
        next = __ballot_sync(~0U, stays && (overlapped[word] & guess) == 0);
      } while (next != guess);
      if (own % 32 == 0) chosen[word] = guess;
    }
    __syncthreads();
    stays = stays && (overlapped[word] & chosen[word]) == 0;
    if (word <= own / 32) ahead += __popc(word < own / 32 ? chosen[word] : chosen[word] & ((1U << own % 32) - 1));
  }
  // Every thread has read the count by now. Past the limit it only tells that the row is full.
  if (own == threads - 1) *scratch.kept_count = scratch.kept_before + ahead + stays;
  if (own >= chunk) return;
  float4 box;
  if (stays && read_box(p, row, p.number + own, box)) scratch.kept[scratch.kept_before + ahead] = box;
  const Result result[1] = {stays && scratch.kept_before + ahead < *limit(p)};
  finish<1>(p, row, p.number + own, length(p), result);
}

DEVICE void compute(const Params& p) {
  await_inputs();
  const int chunk = static_cast<int>(fn::min<Index>(length(p) - p.number, threads));
  p.phase == 0 ? compare(p, chunk) : decide(p, chunk);
}
