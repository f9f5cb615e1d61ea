#include "diagnose/first_nan.h"

#include <algorithm>
#include <cmath>

#include "core/distance.h"
#include "runtime/observed_step.h"

namespace kiln {
namespace {

struct Oddities {
  bool nan = false, above = false, below = false;

  void add(const Tensor& tensor) {
    if (is_finite(tensor)) return;
    for (const Tensor values = tensor.converted(DType::f64); const double value : values.values<double>()) {
      nan = nan || std::isnan(value);
      above = above || value == INFINITY;
      below = below || value == -INFINITY;
    }
  }
  bool infinity() const { return above || below; }
};

/// As masks and padding do.
bool spells_out_infinity(const Group& group, const Oddities& made) {
  const auto is_infinite = [](const Expr::Step& step) { return step.fn == Fn::constant && std::isinf(step.real); };
  const auto selects = [](const Expr::Step& step) { return step.fn == Fn::select; };
  const bool moves = (std::holds_alternative<Identity>(group.op) || std::holds_alternative<Gather>(group.op)) &&
                     (group.epilogue.is_identity() || std::ranges::any_of(group.epilogue.steps(), selects));
  return std::ranges::any_of(group.epilogue.steps(), is_infinite) ||
         (moves && !made.above && std::ranges::any_of(group.views(), &View::constant));
}

}  // namespace

void stop_at_first_nan(const runtime::ObservedStep& step) {
  const Group& group = step.group;
  Oddities made;
  if (is_floating(group.output.dtype)) made.add(step.read(group.output));
  if (!made.nan && !made.infinity()) return;

  Oddities given;
  double largest = 0;
  size_t place = 0;
  for (const View* view : group.views()) {
    const bool is_readable = step.arguments.view(place++).data != nullptr && is_floating(view->dtype);
    if (!is_readable || view == &group.output || group.writer_of(*view) != nullptr) continue;
    const Tensor input = step.read(*view);
    given.add(input);
    largest = std::max(largest, largest_magnitude(input));
  }
  const std::string node = describe(group.origin);
  if (given.nan) fail("{} reads a NaN, which comes from an input or a weight; check those", node);
  if (!made.nan && (given.infinity() || spells_out_infinity(group, made))) return;
  const bool is_half = std::ranges::count(group.views(), DType::f16, &View::dtype) > 0;
  fail("{} is the first to make {}, in {}, from {}; {}", node, made.nan ? "a NaN" : "an infinity",
       name_of(group.output.dtype), given.infinity() ? "an infinity" : strf("values up to {:.3g}", largest),
       is_half ? "if FP16 is too narrow for it, build with --calibrate or --keep-fp32"
               : "`kiln diff` says whether the model does so too");
}

}  // namespace kiln
