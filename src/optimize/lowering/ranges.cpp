#include "optimize/lowering/ranges.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/files.h"
#include "optimize/lowering/exact.h"

namespace kiln::lowering {
namespace {

struct Range {
  bool large = false;
  bool tiny = false;
  bool constant = false;
  bool scalar = false;  ///< A constant of one element.
  bool sums = false;    ///< Of bytes' products, which the scale that follows brings back to the model's own range.

  bool outside() const { return large || tiny; }
};

Range either(Range a, Range b) { return {a.large || b.large, a.tiny || b.tiny}; }

Range range_of_constant(double magnitude, bool scalar) {
  return {std::isfinite(magnitude) && magnitude > largest_f16, magnitude > 0 && magnitude < least_normal_f16, true,
          scalar};
}

/// Judged by the largest finite element: next to that, those that vanish do not matter.
Range range_of(const Tensor& tensor) {
  uint32_t largest = 0;
  if (tensor.dtype() == DType::f32) {
    constexpr uint32_t infinity = 0x7F800000;
    const Blob& bytes = tensor.bytes();
    for (size_t at = 0; at < bytes.size; at += sizeof(float)) {
      uint32_t bits = 0;
      std::memcpy(&bits, bytes.data.get() + at, sizeof bits);
      bits &= INT32_MAX;
      largest = std::max(largest, bits < infinity ? bits : 0);
    }
    release_pages(bytes);
  }
  return range_of_constant(std::bit_cast<float>(largest), tensor.count() == 1);
}

/// A tiny term drowns in an ordinary one, unless it is an epsilon, which is there for when the other is 0.
Range range_of_sum(Range a, Range b) {
  return {a.large || b.large, (a.tiny && (a.scalar || b.tiny)) || (b.tiny && b.scalar)};
}

Range range_of_step(const Expr::Step& step, Range a, Range b, Range c) {
  if (is_byte(step.dtype) || (a.sums && step.fn == Fn::mul)) return {};
  if (a.sums && (step.fn == Fn::cast || step.dtype == DType::i32)) return a;
  switch (step.fn) {
    case Fn::constant: return range_of_constant(std::abs(step.real), true);
    case Fn::sign:
    case Fn::log:
    case Fn::cos:
    case Fn::sigmoid:
    case Fn::equal:
    case Fn::less:
    case Fn::less_equal: return {};
    case Fn::erf:
    case Fn::sin:
    case Fn::atan:
    case Fn::tanh: return {.tiny = a.tiny};
    case Fn::exp: return {.large = a.large};
    case Fn::add:
    case Fn::sub: return range_of_sum(a, b);
    case Fn::select: return either(b, c);
    case Fn::div:
      if (!b.outside()) return either(a, b);
      // Dividing by a sum, or by something with an epsilon in it, is how models normalise.
      return a.constant || b.constant ? Range{true, true} : Range{};
    default: return either(a, b);
  }
}

/// min(max(x, a), b) or max(min(x, b), a), with ordinary constants.
bool clips(const Expr& expr, const Expr::Step& step, const std::vector<Range>& ranges) {
  const auto limited = [&](const Expr::Step& limit) {
    for (int side = 0; side < 2 && (limit.fn == Fn::min || limit.fn == Fn::max); ++side) {
      if (ranges[limit.args[side]].constant && !ranges[limit.args[side]].outside()) return limit.args[1 - side];
    }
    return -1;
  };
  const int inner = limited(step);
  return inner >= 0 && expr.steps()[inner].fn != step.fn && limited(expr.steps()[inner]) >= 0;
}

Range range_of(const Expr& expr, const std::vector<Range>& inputs) {
  std::vector<Range> ranges;
  for (const Expr::Step& step : expr.steps()) {
    const auto arg = [&](int i) { return i < arity(step.fn) ? ranges[step.args[i]] : Range{}; };
    Range range = step.fn == Fn::input ? inputs[step.integer] : range_of_step(step, arg(0), arg(1), arg(2));
    if (clips(expr, step, ranges)) range.large = false;
    ranges.push_back(range);
  }
  return ranges.back();
}

Range range_of(Value value, const std::vector<Range>& in) {
  if (const Tensor* tensor = value.constant()) return range_of(*tensor);
  if (const auto* map = value.as<Map>()) return range_of(map->expr, in);
  if (value.as<Sizes>() != nullptr || value.as<Iota>() != nullptr || value.as<Sort>() != nullptr)
    return {.large = true};
  if (value.as<Accumulate>() != nullptr) return {true, in[0].tiny};
  if (value.as<Suppress>() != nullptr) return {};
  if (const auto* scatter = value.as<Scatter>()) {
    const bool grows = scatter->kind == Scatter::Kind::add || scatter->kind == Scatter::Kind::mul;
    return either({.large = grows}, either(in[0], in[2]));
  }
  if (const auto* reduce = value.as<Reduce>()) {
    if (reduce->kind == Reduce::Kind::sum || reduce->kind == Reduce::Kind::product) return {true, in[0].tiny};
  }
  if (const auto* softmax = value.as<Softmax>()) return {.large = softmax->logarithm && in[0].large};
  if (in.empty() || value.as<Norm>() != nullptr) return {};
  if (value.as<Attention>() != nullptr) return either(in[2], {});
  if (value.as<MatMul>() != nullptr || value.as<Conv>() != nullptr || value.as<ConvTranspose>() != nullptr) {
    if (is_byte(value.input(0).dtype())) return {.large = true, .sums = true};
    // Ordinary weights are taken to bring a value back, or one sum would put all that follows it in FP32.
    if (!in[0].constant && !in[1].constant) return either(in[0], in[1]);
    return either(in[0].constant ? in[0] : Range{}, in[1].constant ? in[1] : Range{});
  }
  if (value.as<Concat>() != nullptr) {
    Range range;
    for (const Range part : in) range = either(range, {part.large, part.tiny && !part.constant});
    return range;
  }
  return in[0];
}

/// The square that a mean or sum reads, if it reads one.
Value summed_square(const Node& node) {
  const auto* reduce = std::get_if<Reduce>(&node.op);
  if (reduce == nullptr || reduce->kind > Reduce::Kind::product) return {};
  Value source = node.inputs[0];
  while (source.as<Reindex>() != nullptr || source.as<Reshape>() != nullptr) source = source.input(0);
  const auto* map = source.as<Map>();
  const auto squares = [](const Expr::Step& step) {
    return step.fn == Fn::pow || (step.fn == Fn::mul && step.args[0] == step.args[1]);
  };
  if (map == nullptr) return {};
  const bool times_itself =
      map->expr.result().fn == Fn::mul && source.node().inputs.size() == 2 && source.input(0) == source.input(1);
  return times_itself || std::ranges::any_of(map->expr.steps(), squares) ? source : Value();
}

}  // namespace

bool is_kept(Value value) { return value.node().numerics.keep != Numerics::Keep::none; }

std::vector<bool> outside_half_range(const Graph& graph, const std::vector<Storage>& inputs,
                                     const std::vector<std::optional<Storage>>& outputs) {
  std::vector<bool> outside = must_stay_exact(graph, outputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].wide) outside[graph.inputs()[i].id()] = true;
  }
  for (const Node& node : graph.nodes()) {
    if (const Value square = summed_square(node)) outside[square.id()] = true;
  }
  std::vector<Range> ranges;
  for (const Node& node : graph.nodes()) {
    std::vector<Range> operands;
    operands.reserve(node.inputs.size());
    for (const Value input : node.inputs) operands.push_back(ranges[input.id()]);
    ranges.push_back(range_of(graph.value(node.id), operands));
    if (outside[node.id]) ranges.back().large = true;
    outside[node.id] = ranges.back().outside() || is_kept(graph.value(node.id));
  }
  return outside;
}

}  // namespace kiln::lowering
