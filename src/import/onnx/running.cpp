// Running sums and their like.
#include <array>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

template <Accumulate::Kind Kind>
Value cumulative(Call& c) {
  Value x = c[0];
  if (product(c[1].shape()) != 1) fail("the axis must be one value, not {}", c[1].type().text());
  const int64_t axis = resolve_axis(c.fixed_integers(c[1], "the axis")[0], x.rank());
  const bool backwards = c.flag("reverse");
  if (backwards) x = reverse(x, axis);
  if (c.flag("exclusive")) {
    const Value neutral = scalar(x, Kind == Accumulate::Kind::sum ? 0 : 1);
    x = slice(pad(x, axis, 1, 0, Border::constant, neutral), axis, 0, x.dim(axis));
  }
  x = c.graph().add(Accumulate{Kind, axis}, {x});
  return backwards ? reverse(x, axis) : x;
}

Value log_cum_sum_exp(Call& c) {
  return c.graph().add(Accumulate{Accumulate::Kind::log_sum_exp, c.axis(c[0].rank(), 0)}, {c[0]});
}

constexpr auto running_table = std::to_array<Operator>({
    {"CumProd", cumulative<Accumulate::Kind::product>},
    {"CumSum", cumulative<Accumulate::Kind::sum>},
    {"LogCumSumExp", log_cum_sum_exp},
});

}  // namespace

Family running_operators() { return running_table; }

}  // namespace kiln::onnx
