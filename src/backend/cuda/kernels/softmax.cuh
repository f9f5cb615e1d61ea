#include "lane.cuh"

DEVICE void compute(const Params& p) {
  const Lane lane(p);
  const Value peak = lane.fold<maximum>([](Value x, Index) { return x; });
  if constexpr (logarithm) {
    // The peak's own 1 is kept out of the sum, where it would swallow the small terms that make its result.
    const Value peaks = lane.fold<sum>([&](Value x, Index) { return Value(x - peak == 0); });
    const Value others = lane.fold<sum>([&](Value x, Index) { return x - peak == 0 ? 0 : fn::exp(x - peak); });
    const Value correction = fn::log1p(others + (peaks - 1));
    lane.write([&](Value x) { return x - peak - correction; });
  } else {
    const Value share = 1 / lane.fold<sum>([&](Value x, Index) { return fn::exp(x - peak); });
    lane.write([&](Value x) { return fn::exp(x - peak) * share; });
  }
}
