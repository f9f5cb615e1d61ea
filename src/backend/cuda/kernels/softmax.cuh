#include "lane.cuh"

KERNEL(const __grid_constant__ Params p) {
  const Lane lane(p);
  const Value peak = lane.fold<maximum>([](Value x, Index) { return x; });
  const Value total = lane.fold<sum>([&](Value x, Index) { return fn::exp(x - peak); });
  const Value correction = logarithm ? fn::log(total) : 1 / total;
  lane.write([&](Value x) { return logarithm ? x - peak - correction : fn::exp(x - peak) * correction; });
}
