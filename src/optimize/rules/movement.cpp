#include <algorithm>

#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

Ints long_axes(const Shape& shape) {
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

/// The Reindex that only adds and drops axes of size 1, if that leads from one shape to the other.
std::optional<Reindex> squeezing(const Shape& from, const Shape& to) {
  const Ints inputs = long_axes(from);
  const Ints outputs = long_axes(to);
  if (!std::ranges::equal(inputs, outputs, [&](int64_t a, int64_t b) { return from[a] == to[b]; })) return {};
  Reindex op{to, Ints(from.size(), -1), Shape(from.size(), 0), Ints(from.size(), 1)};
  for (size_t i = 0; i < inputs.size(); ++i) op.follows[inputs[i]] = outputs[i];
  return op;
}

std::optional<Reindex> as_reindex(Value x) {
  if (const auto* op = x.as<Reindex>()) return *op;
  return x.as<Reshape>() != nullptr ? squeezing(x.input(0).shape(), x.shape()) : std::nullopt;
}

Rewrite drop_idle_node(Value x, const Usage& /*usage*/) {
  const auto* reduction = x.as<Reduce>();
  const bool idle_if_shape_stays = x.as<Identity>() != nullptr || x.as<Reshape>() != nullptr ||
                                   x.as<Stretch>() != nullptr ||
                                   (reduction != nullptr && reduction->kind < Reduce::Kind::arg_max);
  return idle_if_shape_stays && x.shape() == x.input(0).shape() ? x.input(0) : Value();
}

/// reshape(reshape(x))  →  reshape(x)
Rewrite compose_reshapes(Value x, const Usage& /*usage*/) {
  if (x.as<Reshape>() == nullptr || x.input(0).as<Reshape>() == nullptr) return {};
  return reshape(x.input(0).input(0), x.shape());
}

/// reindex(reindex(x))  →  reindex(x)
Rewrite compose_reindexes(Value x, const Usage& /*usage*/) {
  if (!is_view(x) || !is_view(x.input(0))) return {};
  const auto outer = as_reindex(x);
  auto op = as_reindex(x.input(0));
  if (!outer || !op) return {};
  op->shape = outer->shape;
  for (size_t axis = 0; axis < op->follows.size(); ++axis) {
    const int64_t middle = op->follows[axis];
    if (middle < 0) continue;
    op->follows[axis] = outer->follows[middle];
    op->start[axis] += outer->start[middle] * op->step[axis];
    op->step[axis] = (Dim(op->step[axis]) * outer->step[middle]).value();
  }
  return x.graph().add(*op, {x.input(0).input(0)});
}

/// A Reindex that keeps every element in its order is a Reshape.
Rewrite reindex_in_order(Value x, const Usage& /*usage*/) {
  const auto* op = x.as<Reindex>();
  if (op == nullptr) return {};
  const auto plain = squeezing(x.input(0).shape(), x.shape());
  if (!plain) return {};
  for (const int64_t axis : long_axes(x.input(0).shape())) {
    if (op->follows[axis] != plain->follows[axis] || op->start[axis] != 0 || op->step[axis] != 1) return {};
  }
  return reshape(x.input(0), x.shape());
}

/// concat(a, nothing, concat(b, c))  →  concat(a, b, c)
Rewrite flatten_concat(Value x, const Usage& usage) {
  constexpr size_t most_parts = 64;  // Keeps a chain that adds one part at a time linear.
  const auto* op = x.as<Concat>();
  if (op == nullptr) return {};
  std::vector<Value> parts;
  for (const Value part : x.node().inputs) {
    const std::vector<Value>& inner = part.node().inputs;
    if (part.node().op == x.node().op && usage.used_once(part) && inner.size() < most_parts) {
      parts.insert(parts.end(), inner.begin(), inner.end());
    } else if (part.dim(op->axis) != 0) {
      parts.push_back(part);
    }
  }
  if (parts.empty() || (parts.size() > 1 && parts == x.node().inputs)) return {};
  return concat(parts, op->axis);
}

/// slice(concat(a, b))  →  slice(b), which need not wait for a.
Rewrite view_of_one_part(Value x, const Usage& /*usage*/) {
  const auto* view = x.as<Reindex>();
  const auto* op = view != nullptr ? x.input(0).as<Concat>() : nullptr;
  if (op == nullptr) return {};
  const int64_t along = view->follows[op->axis];
  const Dim reach = along < 0 ? 0 : (x.dim(along) - 1) * view->step[op->axis];
  Reindex inner = *view;
  Dim& start = inner.start[op->axis];
  for (const Value part : x.input(0).node().inputs) {
    const Dim& size = part.dim(op->axis);
    const auto inside = [&](const Dim& place) {
      return provably_at_most(0, place) && provably_at_most(place + 1, size);
    };
    if (inside(start) && inside(start + reach)) return x.graph().add(inner, {part});
    start = start - size;
  }
  return {};
}

/// gather(x, broadcast(i))  →  broadcast(gather(x, i))
Rewrite gather_before_broadcast(Value x, const Usage& /*usage*/) {
  if (x.as<Gather>() == nullptr) return {};
  const Value indices = without_broadcast(x.input(1));
  return indices == x.input(1) ? Value() : broadcast_to(again(x, {x.input(0), indices}), x.shape());
}

/// Integers that equal `start + Σ index[a] * steps[a]`.
struct Progression {
  Dim start;
  Shape steps;

  void scale(const Dim& factor) {
    start *= factor;
    for (Dim& step : steps) step *= factor;
  }
  bool is_uniform() const { return steps == Shape(steps.size(), 0); }
};

std::optional<Progression> constant_progression(const Tensor& tensor) {
  if (tensor.count() == 0) return {};
  const Ints strides = dense_strides(tensor.shape());
  Progression form{tensor.integer_at(0)};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    form.steps.push_back(tensor.shape()[axis] == 1 ? 0 : tensor.integer_at(strides[axis]) - form.start);
  }
  for (int64_t i = 0; i < tensor.count(); ++i) {
    Dim expected = form.start;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      expected += form.steps[axis] * (i / strides[axis] % tensor.shape()[axis]);
    }
    if (expected != tensor.integer_at(i)) return {};
  }
  return form;
}

/// Steps are 0 along axes of size 1.
std::optional<Progression> progression(Value x, int depth = 6) {
  if (depth == 0 || (x.dtype() != DType::i64 && x.constant() == nullptr)) return {};
  if (const Tensor* tensor = x.constant()) return constant_progression(*tensor);
  if (const auto* op = x.as<Iota>()) return Progression{op->start, {op->length == 1 ? 0 : op->step}};
  if (const auto* op = x.as<Sizes>(); op != nullptr && op->values.size() == 1) {
    return Progression{op->values[0], Shape(x.rank(), 0)};
  }
  if (const auto op = as_reindex(x)) {
    const auto inner = progression(x.input(0), depth - 1);
    if (!inner) return {};
    Progression form{inner->start, Shape(x.rank(), 0)};
    for (size_t axis = 0; axis < op->follows.size(); ++axis) {
      const int64_t to = op->follows[axis];
      form.start += inner->steps[axis] * op->start[axis];
      if (to >= 0 && x.dim(to) != 1) form.steps[to] += inner->steps[axis] * op->step[axis];
    }
    return form;
  }
  const auto [fn, args] = call_of(x);
  if (fn != Fn::add && fn != Fn::mul) return {};
  auto a = progression(args[0], depth - 1);
  auto b = progression(args[1], depth - 1);
  if (!a || !b) return {};
  if (fn == Fn::add) {
    a->start += b->start;
    for (int axis = 0; axis < x.rank(); ++axis) a->steps[axis] += b->steps[axis];
    return a;
  }
  if (a->is_uniform()) std::swap(a, b);
  if (!b->is_uniform()) return {};
  a->scale(b->start);
  return a;
}

/// gather(x, [i, i + 1, ...])  →  slice(x)
Rewrite gather_as_slice(Value x, const Usage& /*usage*/) {
  const auto* op = x.as<Gather>();
  if (op == nullptr) return {};
  const Shape& sizes = x.input(1).shape();
  const auto form = progression(x.input(1));
  if (!form) return {};
  const Shape dense = dense_strides(sizes);
  for (const int64_t axis : long_axes(sizes)) {
    if (form->steps[axis] != dense[axis]) return {};
  }
  const Value data = x.input(0);
  const Dim count = product(sizes);
  const Dim start = provably_at_most(form->start + count, 0) ? form->start + data.dim(op->axis) : form->start;
  if (!provably_at_most(0, start) || !provably_at_most(start + count, data.dim(op->axis))) return {};
  return reshape(slice(data, op->axis, start, count), x.shape());
}

}  // namespace

Rules movement() {
  return {{"idle node", drop_idle_node},         {"reshape of a reshape", compose_reshapes},
          {"view of a view", compose_reindexes}, {"view in order", reindex_in_order},
          {"flat concat", flatten_concat},       {"gather before broadcast", gather_before_broadcast},
          {"gather as slice", gather_as_slice},  {"view of one part", view_of_one_part}};
}

}  // namespace kiln::rules
