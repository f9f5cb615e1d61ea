#include "shake.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <vector>

namespace kiln::fuzz {
namespace {

/// In units of the last place of the type that computes: a function's approximation, and a short sum in any order.
constexpr double slack = 24;

double rounding_unit(DType dtype) {
  if (dtype == DType::f16) return 0x1p-11;
  if (dtype == DType::bf16) return 0x1p-8;
  return dtype == DType::f64 ? 0x1p-53 : 0x1p-24;
}

template <class... Ops>
bool is_one_of(const Node& node) {
  return (std::holds_alternative<Ops>(node.op) || ...);
}

bool applies(const Node& node, std::initializer_list<Fn> functions) {
  const auto* map = std::get_if<Map>(&node.op);
  return map != nullptr && std::ranges::any_of(map->expr.steps(), [&](const Expr::Step& step) {
           return is_floating(step.dtype) && std::ranges::count(functions, step.fn) > 0;
         });
}

/// A constant term may move behind a product, which then rounds the other term instead of the sum.
bool shifts(const Node& node) {
  return applies(node, {Fn::add, Fn::sub}) && std::ranges::any_of(node.inputs, &Value::constant);
}

bool rounds(const Node& node) {
  if (const auto* op = std::get_if<Map>(&node.op)) {
    return std::ranges::any_of(op->expr.steps(), [](const Expr::Step& step) {
      return is_floating(step.dtype) && step.fn >= Fn::sqrt && step.fn <= Fn::pow;
    });
  }
  if (const auto* op = std::get_if<Reduce>(&node.op)) return op->kind <= Reduce::Kind::product;
  if (const auto* op = std::get_if<Pool>(&node.op)) return op->kind != Pool::Kind::max;
  if (const auto* op = std::get_if<Resize>(&node.op)) return op->linear;
  if (const auto* op = std::get_if<Scatter>(&node.op)) {
    return op->kind == Scatter::Kind::add || op->kind == Scatter::Kind::mul;
  }
  return is_one_of<Accumulate, Softmax, Norm, MatMul, Attention, Conv, ConvTranspose, RoiAlign, Suppress>(node);
}

/// At most how many terms add up to one element.
double terms_of(const Node& node, const std::vector<Tensor>& in) {
  if (is_one_of<MatMul>(node)) return static_cast<double>(in[0].shape().back());
  if (is_one_of<Conv>(node)) return static_cast<double>(in[1].count()) / static_cast<double>(in[1].shape()[0]);
  Ints axes;
  if (const auto* op = std::get_if<Reduce>(&node.op)) axes = op->axes;
  if (const auto* op = std::get_if<Norm>(&node.op)) axes = op->axes;
  if (const auto* op = std::get_if<Softmax>(&node.op)) axes = {op->axis};
  if (const auto* op = std::get_if<Accumulate>(&node.op)) axes = {op->axis};
  double terms = 1;
  for (const int64_t axis : axes) terms *= static_cast<double>(in[0].shape()[axis]);
  return terms;
}

/// The size against which a result errs even where it is itself small.
double floor_of(const Node& node, const Tensor& result) {
  const auto* softmax = std::get_if<Softmax>(&node.op);
  if (softmax != nullptr && softmax->logarithm) return 0.1;
  if (applies(node, {Fn::erf, Fn::tanh, Fn::sigmoid, Fn::softplus})) return 0.1;
  if (applies(node, {Fn::silu, Fn::mish, Fn::gelu, Fn::gelu_tanh})) return 0.5;  // One of those, times its operand.
  double largest = 0;
  if (is_one_of<Conv>(node)) {  // Winograd's transforms mix the neighbours.
    for (const double value : result.values<double>()) largest = std::max(largest, std::fabs(value));
  }
  return largest;
}

class Shaker {
 public:
  Shaker(Precision precision, uint64_t seed)
      // Gentle runs show what rounding does by itself, such as making two values equal.
      : precision_(precision), strength_(seed % 4 == 3 ? 0.1 : 1), state_(seed) {}

  Tensor operator()(const Node& node, std::vector<Tensor> operands, const reference::Evaluation& evaluate) {
    const bool inexact = rounds(node);
    const double terms = inexact ? terms_of(node, operands) : 0;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!is_floating(operands[i].dtype())) continue;
      const DType dtype = node.inputs[i].dtype();
      const bool is_product = is_one_of<MatMul, Attention, Conv, ConvTranspose>(node);
      const bool in_tf32 = (is_product || shifts(node)) && dtype == DType::f32 && precision_ != Precision::fp32;
      // TF32 truncates. An exponent must stay whole, since the base may be negative.
      const double noise = std::max(noise_of(dtype, terms), in_tf32 ? 0x1p-9 : 0);
      operands[i] = shaken(operands[i], dtype, inexact && !(i == 1 && applies(node, {Fn::pow})) ? noise : 0, 0);
    }
    Tensor result = evaluate(operands);
    if (!is_floating(result.dtype())) return result;
    const DType dtype = node.type.dtype;
    return shaken(result, dtype, inexact ? noise_of(dtype, terms) : 0, inexact ? floor_of(node, result) : 0);
  }

 private:
  DType storage_of(DType dtype) const { return dtype == DType::f32 ? stored_as(precision_) : dtype; }

  double noise_of(DType dtype, double terms) const {
    return 2 * rounding_unit(storage_of(dtype)) + (slack + std::sqrt(terms)) * rounding_unit(computed_as(dtype));
  }

  Tensor shaken(const Tensor& x, DType dtype, double noise, double floor) {
    const Tensor wide = x.converted(DType::f64).aligned();
    Tensor moved(DType::f64, x.shape());
    const auto values = moved.mutable_values<double>();
    std::ranges::copy(wide.values<double>(), values.begin());
    if (noise > 0) {
      // An error that all elements share, as that of a folded scale, does not average out.
      const double shared = uniform() / 2;
      for (double& value : values) {
        if (std::isfinite(value)) value += strength_ * noise * (value * (uniform() + shared) + floor * uniform());
      }
    }
    // Whether a narrow tensor is ever stored depends on fusion.
    const DType held = uniform() < 0 ? storage_of(dtype) : computed_as(dtype);
    return moved.converted(held).converted(DType::f64);
  }

  /// In [-1, 1), by SplitMix64.
  double uniform() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63;
  }

  Precision precision_;
  double strength_;
  uint64_t state_;
};

}  // namespace

reference::Interceptor shaking(Precision precision, uint64_t seed) { return Shaker(precision, seed); }

}  // namespace kiln::fuzz
