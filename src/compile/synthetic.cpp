#include "compile/synthetic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <optional>

namespace kiln {
namespace {

/// Of a sum in FP32, relative to the sum of its terms' magnitudes. Tensor cores truncate, which costs a few bits.
constexpr double summing_error = 0x1p-18;
/// Of rounding to FP16 or TF32, twice over.
constexpr double narrow_error = 0x1p-10;
constexpr uint64_t widest_box = 32;

double extent(const View& view, const Ints& axes, const Bindings& sizes, bool distinct = false) {
  double count = 1;
  for (const int64_t axis : axes) {
    if (!distinct || view.strides[axis] != 0) count *= static_cast<double>(view.shape[axis].evaluate(sizes));
  }
  return std::max(count, 1.0);
}

/// How many products a Conv, ConvTranspose or MatMul adds for one result; 0 for other operators.
double depth_of(const Group& group, const Bindings& sizes) {
  if (std::holds_alternative<Attention>(group.op)) return 0;
  return group.flops(sizes) / 2 / std::max(1.0, static_cast<double>(product(group.output.shape).evaluate(sizes)));
}

/// Whether a kernel may round its operands.
bool is_narrow(const Group& group) {
  return group.precision != Precision::fp32 ||
         std::ranges::any_of(group.operands, [](const View& view) { return size_of(view.dtype) == 2; });
}

/// Whether the input is an extra by which a step that `suits` multiplies.
bool multiplies(const Group& group, size_t input, const std::function<bool(const Expr::Step& other)>& suits) {
  const std::vector<Expr::Step>& steps = group.epilogue.steps();
  return input >= group.operands.size() && std::ranges::any_of(steps, [&](const Expr::Step& step) {
           return step.fn == Fn::mul && steps[step.args[1]].fn == Fn::input && suits(steps[step.args[0]]) &&
                  static_cast<size_t>(steps[step.args[1]].integer) == input - group.operands.size() + 1;
         });
}

/// A power of two, which rounds nothing.
double scale_of(const Group& group, size_t input, const Bindings& sizes) {
  double scale = 1;
  if (const double depth = depth_of(group, sizes); depth > 0 && input == 1) scale = 1 / std::sqrt(depth);
  // Sums of bytes come to span a byte again, so that few saturate.
  const auto widens_sums = [&](const Expr::Step& step) {
    return step.fn == Fn::cast && group.epilogue.steps()[step.args[0]].dtype == DType::i32;
  };
  if (group.multiplies_bytes() && multiplies(group, input, widens_sums))
    scale = 1 / (64 * std::sqrt(depth_of(group, sizes) + 1));
  // Scores that differ, so that it matters which value goes with which.
  if (std::holds_alternative<Softmax>(group.op) && input == 0) scale = 4;
  if (const auto* attention = std::get_if<Attention>(&group.op); attention != nullptr && input == 0) {
    scale = 3 / std::clamp(std::abs(attention->scale) * std::sqrt(extent(group.operands[0], {3}, sizes)), 1e-3, 1e3);
  }
  return std::exp2(std::round(std::log2(scale)));
}

/// How many values the indices in this input may take, if it holds indices.
std::optional<uint64_t> index_range(const Group& group, size_t input, const Bindings& sizes) {
  const auto along = [&](int64_t axis) { return static_cast<uint64_t>(extent(group.operands[0], {axis}, sizes)); };
  if (const auto* gather = std::get_if<Gather>(&group.op); gather != nullptr && input == 1) return along(gather->axis);
  if (std::holds_alternative<Scatter>(group.op) && input == 1) return along(0);
  if (std::holds_alternative<Suppress>(group.op) && input == 1) return along(1);
  if (std::holds_alternative<RoiAlign>(group.op) && input == 2) return along(0);
  // Corners inside the image: at its border, rounding would decide whether a sample counts.
  if (std::holds_alternative<RoiAlign>(group.op) && input == 1) return std::min({along(2), along(3), widest_box});
  return std::nullopt;
}

uint64_t next_random(uint64_t& state) {
  state = state * 6364136223846793005U + 1442695040888963407U;  // Knuth's; the high bits are the good ones.
  return state >> 32;
}

}  // namespace

Tensor synthetic_data(const Group& group, size_t input, const Bindings& sizes, int64_t count) {
  // A BitCast gets the bits of ordinary results.
  const auto* bits = input == 0 ? std::get_if<BitCast>(&group.op) : nullptr;
  const DType dtype = bits != nullptr ? bits->dtype : group.input(input).dtype;
  const std::optional<uint64_t> rows = index_range(group, input, sizes);
  const double scale = scale_of(group, input, sizes);
  // Factors that even BF16 holds exactly leave nothing to allow for their rounding. Full ones expose it in FP32.
  const uint64_t steps = is_narrow(group) && group.flops(sizes) > 0 ? 1U << 7 : 1U << 23;

  std::vector<double> block(std::min(count, synthetic_period));
  uint64_t state = 0x9E3779B97F4A7C15U * (input + 1);
  for (double& value : block) {
    const uint64_t random = next_random(state);
    const double sign = next_random(state) >> 31 == 0 || is_unsigned_integer(dtype) ? 1 : -1;
    if (rows) {
      value = static_cast<double>(random % *rows);
    } else if (std::holds_alternative<Suppress>(group.op) && (input == 2 || input == 3)) {
      value = input == 2 ? 0.5 : 100;  // The threshold and the limit.
    } else if (is_floating(dtype)) {
      value = sign * scale * (0.5 + 0.5 * static_cast<double>((random >> 8) % steps) / static_cast<double>(steps));
    } else if (group.multiplies_bytes() && is_byte(dtype)) {
      // Weights are small enough for the fastest kernels, as those of an INT8 build are.
      const uint64_t magnitude = random % (dtype == DType::u8 ? 256 : 128);
      value = sign * static_cast<double>(input == 1 ? magnitude / 2 : magnitude);
    } else {
      value = dtype == DType::boolean ? static_cast<double>(sign > 0) : sign * static_cast<double>(random % 7 + 1);
    }
  }
  const Tensor first = Tensor::of_reals(dtype, {std::ssize(block)}, block);
  const Tensor data(group.input(input).dtype, {count});
  auto* bytes = static_cast<std::byte*>(data.strided().data);
  for (size_t at = 0; at < data.bytes().size; at += first.bytes().size) {
    std::memcpy(bytes + at, first.bytes().data.get(), std::min(first.bytes().size, data.bytes().size - at));
  }
  return data;
}

ErrorModel error_model(const Group& group, const Bindings& sizes, double growth) {
  const double unit = summing_error * growth;
  // Probabilities, partial sums, transformed tiles, or a result on its way to a separate epilogue.
  double narrow = is_narrow(group) ? narrow_error * growth : 0;
  if (std::ranges::count(group.operands, DType::bf16, &View::dtype) > 0) narrow *= 8;

  if (const double depth = depth_of(group, sizes); depth > 0) {
    return {unit * std::max(depth * scale_of(group, 1, sizes), 1.0) + 2 * narrow, narrow};
  }
  if (std::holds_alternative<Attention>(group.op)) {
    return {unit * (4 + 4 * std::sqrt(extent(group.operands[0], {3}, sizes))) + 4 * narrow, narrow};
  }
  // A sum of n terms of one sign drifts as the root of n.
  const auto drift = [&](const Ints& axes) {
    return unit * (8 + std::sqrt(extent(group.operands[0], axes, sizes)) / 4);
  };
  if (const auto* softmax = std::get_if<Softmax>(&group.op)) {
    return {softmax->logarithm ? drift({softmax->axis}) : 0, drift({softmax->axis})};
  }
  if (const auto* norm = std::get_if<Norm>(&group.op)) {
    // A few values may well be all alike, and then the error of their mean is divided by little more than epsilon.
    const bool few = norm->centred && extent(group.operands[0], norm->axes, sizes, true) < 8;
    return {unit * (8 + (few ? 1 / std::sqrt(std::max(norm->epsilon, 1e-30)) : 0)), drift(norm->axes)};
  }
  if (const auto* reduce = std::get_if<Reduce>(&group.op)) {
    const double terms = extent(group.operands[0], reduce->axes, sizes);
    if (reduce->kind == Reduce::Kind::sum) return {unit * terms, drift(reduce->axes)};
    if (reduce->kind == Reduce::Kind::mean) return {unit, drift(reduce->axes)};
    if (reduce->kind == Reduce::Kind::product) return {1e-30, unit * terms};
  }
  if (const auto* scatter = std::get_if<Scatter>(&group.op)) {
    const double updates = extent(group.operands[1], {0}, sizes);
    const double rows = std::min({extent(group.operands[0], {0}, sizes), extent(group.operands[1], {0}, sizes, true),
                                  static_cast<double>(synthetic_period)});
    const double terms = 1 + std::min(updates, 16 * updates / rows);  // Of the row that gets the most.
    if (scatter->kind == Scatter::Kind::add) return {unit * terms, unit * std::sqrt(terms)};
    if (scatter->kind == Scatter::Kind::mul) return {1e-30, unit * terms};
  }
  // Kernels keep running totals in double.
  if (std::holds_alternative<Accumulate>(group.op)) return {unit, unit};
  if (std::holds_alternative<RoiAlign>(group.op)) return {unit * widest_box};
  const auto* pool = std::get_if<Pool>(&group.op);
  const auto* resize = std::get_if<Resize>(&group.op);
  if ((pool != nullptr && pool->kind != Pool::Kind::max) || (resize != nullptr && resize->linear)) return {4 * unit};
  return {};
}

ErrorModel inherited_error(const Group& link) {
  const double unit = link.output.dtype == DType::bf16                     ? 8 * narrow_error
                      : is_narrow(link) || link.output.dtype == DType::f16 ? narrow_error
                                                                           : 64 * summing_error;
  return {2 * unit, unit};
}

}  // namespace kiln
