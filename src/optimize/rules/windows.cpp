#include <algorithm>
#include <numeric>

#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

/// conv(concat(zeros, x, zeros))  →  a padded conv(x)
Rewrite absorb_zero_padding(Value x, const Usage& /*usage*/) {
  const auto* joined = x.as<Conv>() != nullptr ? x.input(0).as<Concat>() : nullptr;
  if (joined == nullptr || joined->axis < 2) return {};
  Conv op = *x.as<Conv>();
  Value middle;
  for (const Value part : x.input(0).node().inputs) {
    if (number(part) == 0) {
      (middle ? op.window.after : op.window.before)[joined->axis - 2] += part.dim(joined->axis);
    } else if (middle) {
      return {};
    } else {
      middle = part;
    }
  }
  return middle ? x.graph().add(op, {middle, x.input(1)}) : Value();
}

const Window* plain_average(Value x) {
  const auto* op = x.as<Pool>();
  return op != nullptr && op->kind != Pool::Kind::max && is_unpadded(op->window) ? &op->window : nullptr;
}

/// An average pool over the whole map is a mean.
Rewrite pool_as_mean(Value x, const Usage& /*usage*/) {
  const Window* window = plain_average(x);
  if (window == nullptr) return {};
  Ints axes(window->rank());
  std::iota(axes.begin(), axes.end(), 2);
  for (const int64_t axis : axes) {
    if (x.input(0).dim(axis) != window->size[axis - 2] || window->dilation[axis - 2] != 1) return {};
  }
  return reduce(Reduce::Kind::mean, x.input(0), axes);
}

bool shrinks_by_averaging(Value x) {
  if (const Window* window = plain_average(x)) return std::ranges::max(window->stride) > 1;
  const auto* op = x.as<Reduce>();
  return op != nullptr && op->kind == Reduce::Kind::mean && !op->axes.empty() && op->axes[0] >= 2;
}

/// average(conv1x1(x) + bias)  →  conv1x1(average(x)) + bias
Rewrite average_first(Value x, const Usage& usage) {
  if (!shrinks_by_averaging(x) || !usage.used_once(x.input(0))) return {};
  Value conv = x.input(0);
  Value bias;
  if (auto [fn, args] = call_of(conv); fn == Fn::add) {
    if (args[0].as<Conv>() == nullptr) std::swap(args[0], args[1]);
    if (!varies_only_along(args[1], 1)) return {};
    conv = args[0];
    bias = args[1];
  }
  const auto* op = conv.as<Conv>();
  if (op == nullptr || !usage.used_once(conv) || !is_unpadded(op->window)) return {};
  const Ints ones(op->window.rank(), 1);
  if (op->window.size != ones || op->window.stride != ones) return {};
  const Value result = again(conv, {again(x, {conv.input(0)}), conv.input(1)});
  return bias ? result + bias : result;
}

}  // namespace

Rules windows() {
  return {{"padding in a convolution", absorb_zero_padding},
          {"pool as mean", pool_as_mean},
          {"average before a 1x1 convolution", average_first}};
}

}  // namespace kiln::rules
