#include "lane.cuh"

KERNEL(const __grid_constant__ Params p) {
  const Lane lane(p);
  const Value total = lane.fold<kind>([](Value x, Index) { return x; });
  Result result[1] = {static_cast<Result>(conclude<kind>(total, columns(p)))};
  if (kind >= arg_max) {
    result[0] = lane.fold<minimum>([&](Value x, Index at) { return x == total || x != x ? at : columns(p); });
  }
  if (lane.row < rows(p) && threadIdx.x % team == 0) finish<1>(p, lane.row, 0, 1, result);
}
