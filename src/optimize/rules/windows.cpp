#include <algorithm>
#include <numeric>

#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

/// The x of concat(zeros, x, zeros) along a spatial axis, with the zeros added to the window's padding; or null.
Value without_zero_margins(Value padded, Window& window) {
  const auto* joined = padded.as<Concat>();
  if (joined == nullptr || joined->axis < 2) return {};
  Value middle;
  for (const Value part : padded.node().inputs) {
    if (number(part) == 0) {
      (middle ? window.after : window.before)[joined->axis - 2] += part.dim(joined->axis);
    } else if (middle) {
      return {};
    } else {
      middle = part;
    }
  }
  return middle;
}

/// conv(concat(zeros, x, zeros))  →  a padded conv(x)
Rewrite absorb_zero_padding(Value x, const Usage& /*usage*/) {
  if (x.as<Conv>() == nullptr) return {};
  Conv op = *x.as<Conv>();
  const Value middle = without_zero_margins(x.input(0), op.window);
  return middle ? x.graph().add(op, {middle, x.input(1)}) : Value();
}

/// max_pool(concat(zeros, relu(x), zeros))  →  a padded max_pool(relu(x)), since no zero can win
Rewrite pad_in_max_pool(Value x, const Usage& /*usage*/) {
  const auto* pool = x.as<Pool>();
  if (pool == nullptr || pool->kind != Pool::Kind::max || pool->ceil) return {};
  Pool op = *pool;
  Value inner = x.input(0);
  for (Window wider = op.window; const Value middle = without_zero_margins(inner, wider); op.window = wider)
    inner = middle;
  const auto [fn, args] = call_of(inner);
  if (inner == x.input(0) || fn != Fn::max || (number(args[0]) != 0 && number(args[1]) != 0)) return {};
  for (int axis = 0; axis < op.window.rank(); ++axis) {
    const bool narrow = provably_at_most(max(op.window.before[axis], op.window.after[axis]), op.window.size[axis] - 1);
    if (!narrow || op.window.dilation[axis] != 1 || !provably_at_most(1, inner.dim(axis + 2))) {
      return decline("a window may hold nothing but padding");
    }
  }
  return x.graph().add(op, {inner});
}

const Window* plain_average(Value x) {
  const auto* op = x.as<Pool>();
  return op != nullptr && op->kind != Pool::Kind::max && !op->window.is_padded() ? &op->window : nullptr;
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
  if (op == nullptr || !usage.used_once(conv) || op->window.is_padded()) return {};
  const Ints ones(op->window.rank(), 1);
  if (op->window.size != ones || op->window.stride != ones) return {};
  const Value result = again(conv, {again(x, {conv.input(0)}), conv.input(1)});
  return bias ? result + bias : result;
}

}  // namespace

Rules windows() {
  return {{"padding in a convolution", absorb_zero_padding},
          {"padding in a max pool", pad_in_max_pool},
          {"pool as mean", pool_as_mean},
          {"average before a 1x1 convolution", average_first}};
}

}  // namespace kiln::rules
