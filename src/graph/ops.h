// The operators. Each has one result, a shape rule, and `fields`, which lists its attributes by name for printing
// and for plans. Plans store those names and the numbers of enums: rename nothing, and only append.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/tensor.h"
#include "graph/expr.h"

namespace kiln {

class Inference;

// Sources.

struct Input {
  static constexpr std::string_view name = "Input";
  std::string tensor;
  Type type;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("tensor", op.tensor), visit("type", op.type); }
  bool operator==(const Input&) const = default;
};

struct Constant {
  static constexpr std::string_view name = "Constant";
  Tensor value;
  /// The result's type. `value` is narrower where a build has rounded FP32 weights to FP16.
  DType dtype = value.dtype();

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("value", op.value), visit("dtype", op.dtype); }
  bool operator==(const Constant&) const = default;
};

/// A small integer tensor whose elements follow from the input shapes.
struct Sizes {
  static constexpr std::string_view name = "Sizes";
  Shape values;
  Ints shape;
  DType dtype = DType::i64;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) {
    visit("values", op.values), visit("shape", op.shape), visit("dtype", op.dtype);
  }
  bool operator==(const Sizes&) const = default;
};

/// i64[length]: y[i] = start + i * step
struct Iota {
  static constexpr std::string_view name = "Iota";
  Dim length;
  Dim start = 0;
  Dim step = 1;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) {
    visit("length", op.length), visit("start", op.start), visit("step", op.step);
  }
  bool operator==(const Iota&) const = default;
};

// Elementwise.

/// y = x
struct Identity {
  static constexpr std::string_view name = "Identity";

  static Type infer(Inference& in);
  static void fields(auto& /*op*/, auto&& /*visit*/) {}
  bool operator==(const Identity&) const = default;
};

/// y = expr(x0, x1, ...). There is at least one input, all have one rank, and a size of exactly 1 broadcasts.
struct Map {
  static constexpr std::string_view name = "Map";
  Expr expr;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("expr", op.expr); }
  bool operator==(const Map&) const = default;
};

// Movement.

/// Transpose, slice and broadcast. Along input axis a it reads position `start[a] + step[a] * index[follows[a]]`,
/// or `start[a]` if `follows[a]` is -1. An output axis that no input axis follows is a broadcast. Whoever builds it
/// keeps the positions inside the input.
struct Reindex {
  static constexpr std::string_view name = "Reindex";
  Shape shape;
  Ints follows;
  Shape start;
  Ints step;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) {
    visit("shape", op.shape), visit("follows", op.follows), visit("start", op.start), visit("step", op.step);
  }
  bool operator==(const Reindex&) const = default;
};

struct Reshape {
  static constexpr std::string_view name = "Reshape";
  Shape shape;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("shape", op.shape); }
  bool operator==(const Reshape&) const = default;
};

struct Concat {
  static constexpr std::string_view name = "Concat";
  int64_t axis = 0;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("axis", op.axis); }
  bool operator==(const Concat&) const = default;
};

/// y[a..., i..., b...] = data[a..., indices[i...], b...], with i32 or i64 indices. A negative index counts from the
/// end, and one that is still outside gives 0.
struct Gather {
  static constexpr std::string_view name = "Gather";
  int64_t axis = 0;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("axis", op.axis); }
  bool operator==(const Gather&) const = default;
};

// Reductions. Axes are ascending.

/// The axes stay, with size 1. NaN wins a max or min. `arg_max` and `arg_min` take one axis and give the first
/// position as i64. Of nothing, max is the type's lowest value (-infinity for floats) and min its highest.
struct Reduce {
  static constexpr std::string_view name = "Reduce";
  enum class Kind : uint8_t { sum, mean, product, max, min, arg_max, arg_min };
  Kind kind = Kind::sum;
  Ints axes;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("kind", op.kind), visit("axes", op.axes); }
  bool operator==(const Reduce&) const = default;
};

struct Softmax {
  static constexpr std::string_view name = "Softmax";
  int64_t axis = 0;
  bool logarithm = false;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("axis", op.axis), visit("logarithm", op.logarithm); }
  bool operator==(const Softmax&) const = default;
};

/// y = d / sqrt(mean(d²) + epsilon), where d = x - mean(x) if `centred`, else x. Scale and shift are a Map.
struct Norm {
  static constexpr std::string_view name = "Norm";
  Ints axes;
  double epsilon = 0;
  bool centred = true;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) {
    visit("axes", op.axes), visit("epsilon", op.epsilon), visit("centred", op.centred);
  }
  bool operator==(const Norm&) const = default;
};

// Products. A bias is a Map.

/// [..., M, K] x [..., K, N]. The ranks are equal and at least 2; a batch size of exactly 1 broadcasts.
struct MatMul {
  static constexpr std::string_view name = "MatMul";

  static Type infer(Inference& in);
  static void fields(auto& /*op*/, auto&& /*visit*/) {}
  bool operator==(const MatMul&) const = default;
};

/// softmax(scale * q kᵀ + bias) v for q [B, H, S, D], k [B, H, T, D], v [B, H, T, E], and an optional bias
/// [B, H, S, T] in which a size of exactly 1 broadcasts.
struct Attention {
  static constexpr std::string_view name = "Attention";
  double scale = 1;

  static Type infer(Inference& in);
  static void fields(auto& op, auto&& visit) { visit("scale", op.scale); }
  bool operator==(const Attention&) const = default;
};

// Sliding windows over [N, C, spatial...].

/// Tap t of output position o reads position `o * stride + t * dilation - before`.
struct Window {
  Ints size, stride, dilation;
  Shape before, after;

  int rank() const { return static_cast<int>(size.size()); }
  int64_t span(size_t axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  static void fields(auto& window, auto&& visit) {
    visit("size", window.size), visit("stride", window.stride), visit("dilation", window.dilation);
    visit("before", window.before), visit("after", window.after);
  }
  bool operator==(const Window&) const = default;
};

/// Weights are [F, C / groups, size...].
struct Conv {
  static constexpr std::string_view name = "Conv";
  Window window;
  int64_t groups = 1;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { Window::fields(op.window, visit), visit("groups", op.groups); }
  bool operator==(const Conv&) const = default;
};

/// Weights are [C, F / groups, size...]. Tap t of input position i adds to `i * stride + t * dilation - before`.
/// Negative padding makes the output longer.
struct ConvTranspose {
  static constexpr std::string_view name = "ConvTranspose";
  Window window;
  int64_t groups = 1;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { Window::fields(op.window, visit), visit("groups", op.groups); }
  bool operator==(const ConvTranspose&) const = default;
};

/// Padding never wins a max, and NaN always does. `mean` divides by the taps inside the input, `mean_with_padding`
/// by those inside the padded input.
struct Pool {
  static constexpr std::string_view name = "Pool";
  enum class Kind : uint8_t { max, mean, mean_with_padding };
  Kind kind = Kind::max;
  Window window;
  /// Keeps a last window that overhangs the padding, if it starts before the input ends.
  bool ceil = false;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) {
    visit("kind", op.kind), Window::fields(op.window, visit), visit("ceil", op.ceil);
  }
  bool operator==(const Pool&) const = default;
};

/// Along axis a, output position o samples the input at the exact fraction `(o * step[a] + offset[a]) / divisor[a]`,
/// clamped to the input: its floor, or if `linear` a blend of both neighbours. A neighbour of weight 0 is not read.
/// Every coordinate and rounding mode of the source formats is a choice of these integers.
struct Resize {
  static constexpr std::string_view name = "Resize";
  Shape shape, step, offset, divisor;
  bool linear = false;

  bool keeps(size_t axis) const { return step[axis] == divisor[axis] && offset[axis] == 0; }
  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) {
    visit("shape", op.shape), visit("step", op.step), visit("offset", op.offset), visit("divisor", op.divisor);
    visit("linear", op.linear);
  }
  bool operator==(const Resize&) const = default;
};

using Op = std::variant<Identity, Input, Constant, Sizes, Iota, Map, Reindex, Reshape, Concat, Gather, Reduce, Softmax,
                        Norm, MatMul, Attention, Conv, ConvTranspose, Pool, Resize>;

std::string_view name_of(const Op& op);
/// The name and every attribute. Exact, except that a Constant shows only its type.
std::string describe(const Op& op);

}  // namespace kiln
