// Σ (x - a)(w - b) = Σ x w - a Σ w - b (Σ x - a K), for K terms.
#include "graph/byte_products.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kiln {
namespace {

/// Those of a constant, through views and casts, in any order.
std::optional<Tensor> elements_behind(Value x) {
  if (const Tensor* tensor = x.constant()) return *tensor;
  const auto* map = x.as<Map>();
  const bool casts = map != nullptr && map->expr.steps().size() == 2 && map->expr.result().fn == Fn::cast &&
                     x.node().inputs.size() == 1 && map->expr.uses_input(0);
  if (!casts && x.as<Identity>() == nullptr && x.as<Reshape>() == nullptr && x.as<Reindex>() == nullptr) return {};
  const std::optional<Tensor> elements = elements_behind(x.input(0));
  return elements ? std::optional(elements->converted(x.dtype())) : std::nullopt;
}

bool is_everywhere(Value zero_point, double number) {
  if (!zero_point) return number == 0;
  const std::optional<Tensor> elements = elements_behind(zero_point);
  for (int64_t i = 0; elements && i < elements->count(); ++i) {
    if (elements->real_at(i) != number) return false;
  }
  return elements.has_value();
}

/// The same numbers in the other type of byte, if `flips`, and with a zero point that is in i32 or else missing.
ByteFactor normalised(const ByteFactor& factor, int rank, bool flips) {
  const bool is_signed = factor.bytes.dtype() == DType::i8;
  const double shift = !flips ? 0 : is_signed ? 128 : -128;
  ByteFactor result{with_rank(factor.bytes, rank)};
  if (flips) result.bytes = cast(cast(result.bytes, DType::f32) + shift, is_signed ? DType::u8 : DType::i8);
  if (is_everywhere(factor.zero_point, -shift)) return result;
  const Value moved = constant(factor.bytes.graph(), Tensor::of_reals(DType::i32, {}, {shift}));
  result.zero_point = with_rank(factor.zero_point ? cast(factor.zero_point, DType::i32) + moved : moved, rank);
  return result;
}

Value byte_ones(Graph& graph, const Shape& shape) {
  return broadcast_to(constant(graph, Tensor::of_integers(DType::i8, {}, {1})), shape);
}

Value padded_with(Value x, Value filler, Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    std::vector<Value> parts{x};
    for (Dim* margin : {&window.before[axis], &window.after[axis]}) {
      Shape shape = x.shape();
      shape[axis + 2] = std::exchange(*margin, 0);
      if (shape[axis + 2] == 0) continue;
      parts.insert(margin == &window.before[axis] ? parts.begin() : parts.end(), broadcast_to(filler, shape));
    }
    x = concat(parts, axis + 2);
  }
  return x;
}

}  // namespace

Value multiply_bytes(const ByteFactor& left, const ByteFactor& right) {
  Graph& graph = left.bytes.graph();
  const int rank = std::max(left.bytes.rank(), right.bytes.rank());
  const auto [x, a] = normalised(left, rank, false);
  const auto [w, b] = normalised(right, rank, right.bytes.dtype() == DType::u8);
  Value sums = graph.add(MatMul{}, {x, w});
  if (a) {
    const Value centred = b ? cast(w, DType::i32) - b : cast(w, DType::i32);
    sums = sums + apply(Fn::neg, {a}) * reduce(Reduce::Kind::sum, centred, {rank - 2});
  }
  return b ? sums - b * graph.add(MatMul{}, {x, with_rank(byte_ones(graph, {w.dim(-2), 1}), rank)}) : sums;
}

Value convolve_bytes(Conv op, const ByteFactor& input, const ByteFactor& filters) {
  Graph& graph = input.bytes.graph();
  const int rank = input.bytes.rank();
  // Padding must hold the zero point. That costs nothing if the other type of byte makes it 0.
  const bool flips =
      op.window.is_padded() && is_everywhere(input.zero_point, input.bytes.dtype() == DType::u8 ? 128 : -128);
  auto [x, a] = normalised(input, rank, flips);
  const auto [w, b] = normalised(filters, filters.bytes.rank(), filters.bytes.dtype() == DType::u8);
  graph.add(op, {x, w});  // Checks the shapes, while they are the user's.
  if (a) x = padded_with(x, cast(a, x.dtype()), op.window);

  const auto by_channel = [&](Value by_filter) {
    Shape shape(rank, 1);
    shape[1] = by_filter.dim(0);
    return reshape(by_filter, shape);
  };
  Value sums = graph.add(op, {x, w});
  if (a) {
    Ints axes(rank - 1);
    std::iota(axes.begin(), axes.end(), 1);
    const Value centred = b ? cast(w, DType::i32) - b : cast(w, DType::i32);
    sums = sums + apply(Fn::neg, {a}) * by_channel(reduce(Reduce::Kind::sum, centred, axes));
  }
  if (!b) return sums;
  Shape shape = w.shape();
  shape[0] = op.groups;
  Value totals = graph.add(op, {x, byte_ones(graph, shape)});
  if (op.groups > 1 && w.dim(0) != op.groups) {
    shape = totals.shape();
    shape.insert(shape.begin() + 2, 1);
    totals = reshape(totals, shape);
    shape[2] = w.dim(0).value() / op.groups;
    totals = reshape(broadcast_to(totals, shape), sums.shape());
  }
  return sums - by_channel(b) * totals;
}

}  // namespace kiln
