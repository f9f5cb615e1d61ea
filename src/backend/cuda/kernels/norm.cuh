#include "lane.cuh"

DEVICE void compute(const Params& p) {
  const Lane lane(p);
  const Value share = 1 / static_cast<Value>(columns(p));
  const Value centre = centred ? lane.fold<sum>([](Value x, Index) { return x; }) * share : 0;
  const Value variance = lane.fold<sum>([&](Value x, Index) { return (x - centre) * (x - centre); }) * share;
  const Value scale = rsqrt(variance + static_cast<Value>(epsilon()));
  lane.write([&](Value x) { return (x - centre) * scale; });
}
