#include "lane.cuh"

/// The mean of narrow integers fits their type, but their sum does not.
template <class T>
DEVICE auto summand(T x) {
  if constexpr (kind == mean && !floating<T> && sizeof(T) < 8) {
    return static_cast<i64>(x);
  } else {
    return x;
  }
}

DEVICE void compute(const Params& p) {
  const Lane lane(p);
  const auto total = lane.fold<kind>([](Value x, Index) { return summand(x); });
  Result result[1] = {static_cast<Result>(conclude<kind>(total, columns(p)))};
  if (kind >= arg_max) {
    result[0] = lane.fold<minimum>([&](Value x, Index at) { return x == total || x != x ? at : columns(p); });
  }
  if (lane.row < rows(p) && threadIdx.x % team == 0) finish<1>(p, lane.row, 0, 1, result);
}
