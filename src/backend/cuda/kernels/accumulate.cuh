// Running totals, kept in 64 bits. Either a thread goes along a whole line, or a block along a piece of `p.number`
// elements, and then a first phase notes the total of each piece.
#include "epilogue.cuh"

enum Kind { sum, product, log_sum_exp };

DEVICE Total neutral() {
  if constexpr (kind == log_sum_exp) return lowest<Total>();
  return kind == sum ? -Total{0} : Total{1};
}

template <class T>
DEVICE T combine(T a, T b) {
  if constexpr (kind == log_sum_exp) {
    const T most = fn::max(a, b);
    return fn::abs(most) < highest<T>() ? most + fn::log1p(fn::exp(-fn::abs(a - b))) : most;
  } else {
    return kind == sum ? a + b : a * b;
  }
}

DEVICE Total element(const Params& p, Index line, Index at) {
  return static_cast<Total>(load<In, 1>(p, line, at, length(p))[0]);
}

DEVICE void write(const Params& p, Index line, Index at, Total total) {
  const Result result[1] = {static_cast<Result>(total)};
  finish<1>(p, line, at, length(p), result);
}

/// `carry` combined with the values of all threads up to this one. It then takes in the whole block, which must call.
DEVICE Total scan_block(Total value, Total& carry) {
  __shared__ Total warp_totals[threads / 32];
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const Total before = __shfl_up_sync(~0U, value, distance);
    if (threadIdx.x % 32 >= distance) value = combine(before, value);
  }
  __syncthreads();
  if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = value;
  __syncthreads();
  Total before = carry;
  UNROLL for (int warp = 0; warp < threads / 32; ++warp) {
    if (warp == threadIdx.x / 32) before = carry;
    carry = combine(carry, warp_totals[warp]);
  }
  return combine(before, value);
}

DEVICE void scan_piece(const Params& p) {
  const Index pieces = (length(p) + p.number - 1) / p.number;
  const Index line = blockIdx.x / pieces;
  const Index piece = blockIdx.x % pieces;
  const Index start = piece * p.number;
  const Index end = fn::min<Index>(start + p.number, length(p));
  Total* noted = static_cast<Total*>(p.area[0]) + line * pieces;
  Total own = neutral();
  Total carry = neutral();
  if (p.phase == 0) {
#pragma unroll 4
    for (Index at = start + threadIdx.x; at < end; at += threads) own = combine(own, element(p, line, at));
    scan_block(own, carry);
    if (threadIdx.x == 0) noted[piece] = carry;
    return;
  }
  for (Index i = threadIdx.x; i < piece; i += threads) own = combine(own, noted[i]);
  if (piece > 0) scan_block(own, carry);
  for (Index first = start; first < end; first += threads) {
    const Index at = first + threadIdx.x;
    const Total total = scan_block(at < end ? element(p, line, at) : neutral(), carry);
    if (at < end) write(p, line, at, total);
  }
}

DEVICE void compute(const Params& p) {
  await_inputs();
  if constexpr (by_blocks != 0) {
    scan_piece(p);
  } else if (const Index line = static_cast<Index>(blockIdx.x) * threads + threadIdx.x; line < lines(p)) {
    Total total = neutral();
#pragma unroll 4
    for (Index at = 0; at < length(p); ++at) write(p, line, at, total = combine(total, element(p, line, at)));
  }
}
