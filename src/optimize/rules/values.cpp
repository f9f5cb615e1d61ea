#include "optimize/rules/values.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kiln::rules {
namespace {

bool all_equal(const Tensor& tensor) {
  const std::string_view bytes = tensor.bytes().view();
  const size_t size = size_of(tensor.dtype());
  return !bytes.empty() && bytes.substr(size) == bytes.substr(0, bytes.size() - size);
}

void move_along(Strided& view, int64_t elements) {
  view.data = static_cast<std::byte*>(view.data) + elements * static_cast<int64_t>(size_of(view.dtype));
}

}  // namespace

Call call_of(Value x) {
  const auto* op = x.as<Map>();
  if (op == nullptr) return {};
  const auto& steps = op->expr.steps();
  const Expr::Step& last = steps.back();
  if (last.fn == Fn::constant || steps.size() != x.node().inputs.size() + 1) return {};
  if (!std::all_of(steps.begin(), steps.end() - 1, [](const Expr::Step& step) { return step.fn == Fn::input; })) {
    return {};
  }
  Call call{last.fn};
  for (int i = 0; i < arity(last.fn); ++i) call.args.at(i) = x.input(steps[last.args.at(i)].integer);
  for (const Value input : x.node().inputs) {
    if (std::ranges::count(call.args, input) == 0) return {};
  }
  return call;
}

std::optional<Strided> known(Value x) {
  if (const Tensor* tensor = x.constant()) return tensor->strided();
  const auto* op = x.as<Reindex>();
  if (op == nullptr || x.input(0).constant() == nullptr || !is_static(op->shape) || !is_static(op->start)) return {};
  const Strided whole = x.input(0).constant()->strided();
  Strided view{whole.data, whole.dtype, evaluate(op->shape), Ints(x.rank(), 0)};
  if (element_count(view.shape) == 0) return view;
  for (size_t axis = 0; axis < whole.shape.size(); ++axis) {
    const int64_t to = op->follows[axis];
    move_along(view, op->start[axis].value() * whole.strides[axis]);
    if (to >= 0 && view.shape[to] > 1) view.strides[to] += op->step[axis] * whole.strides[axis];
  }
  return view;
}

Tensor tensor_of(Value x, DType dtype) {
  if (const Tensor* tensor = x.constant()) return tensor->converted(dtype);
  const Strided view = known(x).value();
  Tensor tensor(dtype, view.shape);
  copy_in_strips(view, tensor.strided());
  return tensor;
}

void copy_in_strips(Strided from, Strided to) {
  if (from.shape.empty() || from.strides.back() <= 1) return copy_elements(from, to);
  // The cache lines that one row of a strip reads serve the next rows too.
  constexpr int64_t strip = 32;
  for (int64_t left = from.shape.back(); left > 0; left -= strip) {
    from.shape.back() = to.shape.back() = std::min(left, strip);
    copy_elements(from, to);
    if (left <= strip) break;
    move_along(from, strip * from.strides.back());
    move_along(to, strip * to.strides.back());
  }
}

std::optional<Expr::Step> splat(Value x) {
  for (int depth = 0; depth < 4 && is_view(x); ++depth) x = x.input(0);
  if (const auto* op = x.as<Map>(); op != nullptr && op->expr.result().fn == Fn::constant) return op->expr.result();
  const Tensor* tensor = x.constant();
  if (tensor == nullptr || !all_equal(*tensor)) return {};
  if (is_floating(x.dtype())) return Expr::Step{.dtype = x.dtype(), .real = tensor->real_at(0)};
  return Expr::Step{.dtype = x.dtype(), .integer = tensor->integer_at(0)};
}

std::optional<double> number(Value x) {
  const auto step = splat(x);
  if (!step) return {};
  if (step->dtype == DType::u64) return static_cast<double>(static_cast<uint64_t>(step->integer));
  return is_floating(step->dtype) ? step->real : static_cast<double>(step->integer);
}

Value single(Graph& graph, const Expr::Step& step, int rank) {
  const Ints shape(rank, 1);
  if (!is_floating(step.dtype)) return constant(graph, Tensor::of_integers(step.dtype, shape, {step.integer}));
  const Value rounded = constant(graph, Tensor::of_reals(step.dtype, shape, {step.real}));
  if (computed_as(step.dtype) == step.dtype || rounded.constant()->real_at(0) == step.real) return rounded;
  Expr exact;
  exact.add(step);
  return graph.add(Map{exact}, {rounded});
}

Value without_broadcast(Value x) {
  if (x.as<Reindex>() == nullptr) return x;
  Reindex op = *x.as<Reindex>();
  for (int axis = 0; axis < x.rank(); ++axis) {
    // A result that may be empty promises nothing about the positions that it reads.
    const bool repeats = std::ranges::count(op.follows, axis) == 0 && op.shape[axis].bounds().least > 0;
    if (repeats) op.shape[axis] = 1;
  }
  return op.shape == x.shape() ? x : x.graph().add(std::move(op), {x.input(0)});
}

bool is_view(Value x) { return x.as<Reindex>() != nullptr || x.as<Reshape>() != nullptr; }

bool varies_only_along(Value x, int64_t axis) {
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && x.dim(other) != 1) return false;
  }
  return true;
}

bool is_product(Value x) {
  return x.as<MatMul>() != nullptr || x.as<Conv>() != nullptr || x.as<ConvTranspose>() != nullptr;
}

int64_t channel_axis(Value x) {
  if (!is_floating(x.dtype()) || !is_product(x)) return -1;
  return x.as<MatMul>() != nullptr ? x.rank() - 1 : 1;
}

Value transposed_matrices(Value x) {
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order.end()[-2]);
  return transpose(x, order);
}

Value again(Value like, std::vector<Value> inputs) { return like.graph().add(like.node().op, std::move(inputs)); }

}  // namespace kiln::rules
