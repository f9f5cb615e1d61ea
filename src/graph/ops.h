// The operators. Each has one result, a shape rule, and `fields`, which lists its attributes by name for printing
// and for plans. Plans store those names and the numbers of enums: rename nothing, and only append.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "core/tensor.h"
#include "graph/expr.h"

namespace kiln {

class Graph;
class Inference;
struct PluginDefinition;
struct PluginUse;

using Plugins = std::vector<std::shared_ptr<const PluginDefinition>>;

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

/// A u64 of no axes for random operators to hash. It is new each time that its graph runs, as a loop's body too.
struct Seed {
  static constexpr std::string_view name = "Seed";

  static Type infer(Inference& in);
  static void fields(auto& /*op*/, auto&& /*visit*/) {}
  bool operator==(const Seed&) const = default;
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

/// The same bits as another type of the same size.
struct BitCast {
  static constexpr std::string_view name = "BitCast";
  DType dtype = DType::f32;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("dtype", op.dtype); }
  bool operator==(const BitCast&) const = default;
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

/// A broadcast of open sizes: each axis of the input either has the size in `shape`, or turns out to be 1.
struct Stretch {
  static constexpr std::string_view name = "Stretch";
  Shape shape;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("shape", op.shape); }
  bool operator==(const Stretch&) const = default;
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

/// Of data [N, M], i64 indices [K] and updates [K, M]: y = data, and then for each k in order, row `indices[k]` of y is
/// combined with row k of the updates. An index outside [0, N) is skipped. NaN wins a max or min.
struct Scatter {
  static constexpr std::string_view name = "Scatter";
  enum class Kind : uint8_t { replace, add, mul, max, min };
  Kind kind = Kind::replace;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("kind", op.kind); }
  bool operator==(const Scatter&) const = default;
};

// Order.

/// The i64 positions of the first `count` elements once the last axis is sorted. Equal elements keep their order, -0
/// equals 0, and NaN is greater than all else.
struct Sort {
  static constexpr std::string_view name = "Sort";
  Dim count;
  bool descending = false;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("count", op.count), visit("descending", op.descending); }
  bool operator==(const Sort&) const = default;
};

/// Greedy non-maximum suppression. It takes f32 boxes [B, N, 4] as the least two coordinates and then the greatest two,
/// the i64 order [B, C, K] in which to try them, and two tensors of no axes: an f32 threshold and an i64 limit. It
/// gives bool [B, C, K]: a box is kept unless its entry is outside [0, N), or its row has reached the limit, or its
/// intersection over union with one that was kept before is above the threshold.
struct Suppress {
  static constexpr std::string_view name = "Suppress";

  static Type infer(Inference& in);
  static void fields(auto& /*op*/, auto&& /*visit*/) {}
  bool operator==(const Suppress&) const = default;
};

// Reductions. Axes are ascending.

/// Each element combined with all that come before it along the axis.
struct Accumulate {
  static constexpr std::string_view name = "Accumulate";
  enum class Kind : uint8_t { sum, product, log_sum_exp };
  Kind kind = Kind::sum;
  int64_t axis = 0;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("kind", op.kind), visit("axis", op.axis); }
  bool operator==(const Accumulate&) const = default;
};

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

// Products. A bias is a Map. In a MatMul or a Conv, u8 or i8 times i8 gives i32.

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
  bool is_padded() const {
    const Shape none(size.size(), 0);
    return before != none || after != none;
  }
  /// Each output position reads the same position of the input, and no other.
  bool is_pointwise() const {
    const Ints ones(size.size(), 1);
    return size == ones && stride == ones && !is_padded();
  }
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

/// Of an image [N, C, H, W], boxes [R, 4] as (x1, y1, x2, y2) in which pixel centres are whole numbers, and the i64
/// image of each box [R], it gives [R, C, height, width]. Each cell of a box is the mean of a grid of bilinear samples,
/// or if `max` the greatest weighted neighbour of any. A sample more than a pixel outside, or in no image, counts as 0.
struct RoiAlign {
  static constexpr std::string_view name = "RoiAlign";
  int64_t height = 1, width = 1;
  /// Along each side of a cell; 0 takes the cell's side, rounded up.
  int64_t samples = 0;
  bool max = false;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) {
    visit("height", op.height), visit("width", op.width), visit("samples", op.samples), visit("max", op.max);
  }
  bool operator==(const RoiAlign&) const = default;
};

// Control. The host takes part in these, so they cut a run into stages. A symbol that one of them binds is unique in
// the whole model, and only later nodes of the same graph, and their bodies, may use it.

/// Reads back an i64 vector, and binds each of `symbols` to its element. One outside its bounds fails the run. The
/// result is the input.
struct Measure {
  static constexpr std::string_view name = "Measure";
  Shape symbols;
  /// For each, the size to tune for, in earlier symbols.
  Shape usual;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("symbols", op.symbols), visit("usual", op.usual); }
  bool operator==(const Measure&) const = default;
};

/// A graph within a node. It takes its Inputs by position, holds its own constants and checks, and sees the symbols of
/// the graphs around it. An axis of an Input that is a symbol of its own takes the size that it is given.
struct Body {
  std::shared_ptr<const Graph> graph;

  std::string text() const;
  bool operator==(const Body&) const = default;
};

/// Takes a boolean of no axes, then the inputs that both bodies have. Its results are the outputs of the one that ran,
/// which agree in type and rank. Only a Result can use an If, a Loop or a Plugin.
struct If {
  static constexpr std::string_view name = "If";
  Body then, otherwise;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("then", op.then), visit("otherwise", op.otherwise); }
  bool operator==(const If&) const = default;
};

/// Runs its body while the condition holds, and at most `limit` times. The first two of each line have no axes.
///
///     inputs          i64 limit, bool condition, carried..., captured...
///     body's inputs   i64 iteration, carried..., captured...
///     body's outputs  bool condition, carried..., stacked...
///     results         carried..., stacked...
///
/// A carried value keeps its type and rank. A stacked result has the iterations as a new first axis, so they must all
/// give it one shape.
struct Loop {
  static constexpr std::string_view name = "Loop";
  Body body;
  int64_t carried = 0;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("body", op.body), visit("carried", op.carried); }
  bool operator==(const Loop&) const = default;
};

/// An operator that the user brings; see `plugin_use.h`. Unlike the others here, it need not cut a run.
struct Plugin {
  static constexpr std::string_view name = "Plugin";
  std::shared_ptr<const PluginUse> use;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) { visit("use", op.use); }
  bool operator==(const Plugin&) const = default;
};

/// One result of an If, a Loop or a Plugin. Each axis in `measured` is a symbol, which this binds to the size that came
/// out; where no iteration shows a stacked size, that is 0. A run fails if any other axis differs from `type`.
struct Result {
  static constexpr std::string_view name = "Result";
  int64_t index = 0;
  Type type;
  Ints measured;

  Type infer(Inference& in) const;
  static void fields(auto& op, auto&& visit) {
    visit("index", op.index), visit("type", op.type), visit("measured", op.measured);
  }
  bool operator==(const Result&) const = default;
};

using Op = std::variant<Identity, Input, Constant, Sizes, Iota, Map, Reindex, Reshape, Concat, Gather, Reduce, Softmax,
                        Norm, MatMul, Attention, Conv, ConvTranspose, Pool, Resize, Seed, BitCast, Stretch, Scatter,
                        Sort, Suppress, Accumulate, RoiAlign, Measure, If, Loop, Result, Plugin>;

template <class... Ops>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

/// Calls `use` with each size that is an attribute or in a list of sizes, but not with those in a type, body or plugin.
template <class Use>
void for_each_size(const Op& op, Use use) {
  const auto look = [&]<class T>(std::string_view /*name*/, const T& field) {
    if constexpr (std::is_same_v<T, Dim>) use(field);
    if constexpr (std::is_same_v<T, Shape>) {
      for (const Dim& size : field) use(size);
    }
  };
  std::visit([&]<class T>(const T& each) { T::fields(each, look); }, op);
}

/// Seed, Measure, If, Loop, Plugin and Result. These are never folded or merged, and only a Plugin can be in a group.
bool is_control(const Op& op);
/// The bodies of an If or a Loop; none for any other.
std::vector<const Graph*> bodies_of(const Op& op);
std::string_view name_of(const Op& op);
/// The name and every attribute. Exact, except that a Constant shows only its type.
std::string describe(const Op& op);

}  // namespace kiln
