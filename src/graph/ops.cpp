// The shape rules. They also guard against damaged plans, so they check every attribute.
#include "graph/ops.h"

#include <algorithm>
#include <type_traits>

#include "core/error.h"
#include "graph/graph.h"
#include "graph/plugin_use.h"

namespace kiln {
namespace {

void expect_axis(int64_t axis, const Type& type) {
  if (axis < 0 || axis >= type.rank()) fail("there is no axis {} in a tensor of {} axes", axis, type.rank());
}

void expect_axes(const Ints& axes, const Type& type) {
  for (const int64_t axis : axes) expect_axis(axis, type);
  if (std::ranges::adjacent_find(axes, std::greater_equal<>()) != axes.end()) {
    fail("the axes [{}] must be distinct and ascending", join(axes, ", "));
  }
}

void expect_floating(const Type& type) {
  if (!is_floating(type.dtype)) fail("the input must be floating-point, not {}; add a Cast", name_of(type.dtype));
}

void expect_alike(const Inference& in) {
  for (size_t i = 1; i < in.count(); ++i) {
    if (in[i].dtype != in[0].dtype) fail("the inputs must have one type; add a Cast");
    if (in[i].rank() != in[0].rank()) fail("the inputs must have the same number of axes");
  }
}

/// Returns the type of their sums.
DType expect_factors(const Inference& in) {
  in.expect_count(2, 2);
  if (are_byte_factors(in[0].dtype, in[1].dtype) && in[0].rank() == in[1].rank()) return DType::i32;
  expect_alike(in);
  return in[0].dtype;
}

void expect_window(const Window& window, const Type& input) {
  const size_t rank = window.size.size();
  if (rank == 0 || input.shape.size() != rank + 2) {
    fail("a window of {} axes needs an input of {}: batch, channels, then space", rank, rank + 2);
  }
  if (window.stride.size() != rank || window.dilation.size() != rank || window.before.size() != rank ||
      window.after.size() != rank) {
    fail("strides, dilations and padding must each cover {} axes", rank);
  }
  for (const Ints* sizes : {&window.size, &window.stride, &window.dilation}) {
    if (std::ranges::any_of(*sizes, [](int64_t size) { return size < 1 || size > INT32_MAX; })) {
      fail("window sizes, strides and dilations must be positive, not [{}]", join(*sizes, ", "));
    }
  }
}

void expect_filters(Inference& in, const Window& window, int64_t groups) {
  expect_window(window, in[0]);
  if (!is_static(in[1].shape)) fail("the weights must have a fixed shape");
  if (groups < 1 || !in[1].shape[0].multiple_of(groups)) fail("the weights cannot be split into {} groups", groups);
  for (int axis = 0; axis < window.rank(); ++axis) {
    in.same(in[1].shape[axis + 2], window.size[axis], "the weights must have the window's size");
  }
}

Shape slide(Inference& in, const Window& window, const Dim& channels, bool ceil) {
  Shape shape{in[0].shape[0], channels};
  for (int axis = 0; axis < window.rank(); ++axis) {
    in.at_most(0, min(window.before[axis], window.after[axis]), "padding cannot be negative");
    const Dim led = in[0].shape[axis + 2] + window.before[axis];
    const Dim room = led + window.after[axis] - window.span(axis);
    const int64_t stride = window.stride[axis];
    in.at_most(window.span(axis), led + window.after[axis] + (ceil ? stride - 1 : 0),
               "the window must fit in the padded input");
    shape.push_back((ceil ? min(ceil_div(room, stride), floor_div(led - 1, stride)) : floor_div(room, stride)) + 1);
  }
  return shape;
}

}  // namespace

Type Input::infer(Inference& in) const {
  in.expect_count(0, 0);
  return type;
}

Type Constant::infer(Inference& in) const {
  in.expect_count(0, 0);
  if (dtype != value.dtype() && dtype != computed_as(value.dtype())) fail("a constant is stored in the wrong type");
  return {dtype, to_shape(value.shape())};
}

Type Sizes::infer(Inference& in) const {
  in.expect_count(0, 0);
  if (!is_integer(dtype) || element_count(shape) != std::ssize(values))
    fail("sizes must be integers that fill their shape");
  return {dtype, to_shape(shape)};
}

Type Iota::infer(Inference& in) const {
  in.expect_count(0, 0);
  return {DType::i64, {length}};
}

Type Seed::infer(Inference& in) {
  in.expect_count(0, 0);
  return {DType::u64, {}};
}

Type BitCast::infer(Inference& in) const {
  in.expect_count(1, 1);
  if (size_of(dtype) != size_of(in[0].dtype)) fail("{} and {} differ in size", name_of(in[0].dtype), name_of(dtype));
  return {dtype, in[0].shape};
}

Type Stretch::infer(Inference& in) const {
  in.expect_count(1, 1);
  if (shape.size() != in[0].shape.size()) fail("every axis needs a size");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& size = in[0].shape[axis];
    // 1 if the axis keeps its size, and 0 if it is repeated.
    const Dim keeps = min(max(size - 1, 1 - size), 1);
    if (size != shape[axis]) in.same(size * keeps, shape[axis] * keeps, strf("axis {} must agree or be 1", axis));
  }
  return {in[0].dtype, shape};
}

Type Scatter::infer(Inference& in) const {
  in.expect_count(3, 3);
  if (kind > Kind::min) fail("unknown kind of scatter");
  if (in[0].rank() != 2 || in[1].rank() != 1 || in[2].rank() != 2) fail("a scatter takes rows and a list of indices");
  if (in[1].dtype != DType::i64) fail("the indices must be i64");
  if (in[2].dtype != in[0].dtype) fail("the data and the updates must have one type; add a Cast");
  in.same(in[1].shape[0], in[2].shape[0], "there must be an update for each index");
  in.same(in[0].shape[1], in[2].shape[1], "the updates must fit the data");
  return in[0];
}

Type Sort::infer(Inference& in) const {
  in.expect_count(1, 1);
  expect_axis(0, in[0]);
  Shape shape = in[0].shape;
  in.at_most(count, shape.back(), "no more elements can be chosen than there are");
  shape.back() = count;
  return {DType::i64, shape};
}

Type Suppress::infer(Inference& in) {
  in.expect_count(4, 4);
  if (in[0].dtype != DType::f32 || in[0].rank() != 3) fail("the boxes must be f32[batch, boxes, 4]");
  if (in[1].dtype != DType::i64 || in[1].rank() != 3) fail("the order must be i64[batch, classes, boxes]");
  if (in[2] != Type{DType::f32, {}} || in[3] != Type{DType::i64, {}}) fail("the threshold and limit must be numbers");
  in.same(in[0].shape[2], 4, "a box has four coordinates");
  in.same(in[0].shape[0], in[1].shape[0], "boxes and scores must have one batch size");
  return {DType::boolean, in[1].shape};
}

Type Accumulate::infer(Inference& in) const {
  in.expect_count(1, 1);
  expect_axis(axis, in[0]);
  if (kind > Kind::log_sum_exp) fail("unknown kind of accumulation");
  if (in[0].dtype == DType::boolean) fail("booleans cannot be accumulated; add a Cast");
  if (kind == Kind::log_sum_exp) expect_floating(in[0]);
  return in[0];
}

Type RoiAlign::infer(Inference& in) const {
  in.expect_count(3, 3);
  expect_floating(in[0]);
  expect_floating(in[1]);
  if (in[0].rank() != 4 || in[1].rank() != 2 || in[2].rank() != 1) fail("it takes images, boxes and a list of indices");
  if (in[2].dtype != DType::i64) fail("the indices must be i64");
  if (std::min(height, width) < 1 || samples < 0 || std::max({height, width, samples}) > INT32_MAX) {
    fail("the output's sizes must be positive, and the sampling ratio not negative");
  }
  in.same(in[1].shape[1], 4, "a box has four coordinates");
  return {in[0].dtype,
          {in.same(in[1].shape[0], in[2].shape[0], "each box needs an index"), in[0].shape[1], height, width}};
}

Type Identity::infer(Inference& in) {
  in.expect_count(1, 1);
  return in[0];
}

Type Map::infer(Inference& in) const {
  in.expect_count(1, SIZE_MAX);
  if (expr.steps().empty()) fail("the expression is empty");
  for (const Expr::Step& step : expr.steps()) {
    if (step.fn == Fn::input &&
        (static_cast<size_t>(step.integer) >= in.count() || in[step.integer].dtype != step.dtype)) {
      fail("the expression needs an input {} of type {}", step.integer, name_of(step.dtype));
    }
  }
  Shape shape = in[0].shape;
  for (size_t i = 1; i < in.count(); ++i) {
    if (in[i].shape.size() != shape.size()) fail("the inputs must have the same number of axes");
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == in[i].shape[axis]) continue;
      shape[axis] =
          in.broadcast(shape[axis], in[i].shape[axis], strf("the inputs must agree or be 1 on axis {}", axis));
    }
  }
  return {expr.dtype(), shape};
}

Type Reindex::infer(Inference& in) const {
  in.expect_count(1, 1);
  const size_t rank = in[0].shape.size();
  if (follows.size() != rank || start.size() != rank || step.size() != rank) fail("every input axis needs a rule");
  Type type{in[0].dtype, shape};
  for (size_t axis = 0; axis < rank; ++axis) {
    if (follows[axis] != -1) expect_axis(follows[axis], type);
    if (product(shape) == 0) continue;
    const Dim last = follows[axis] < 0 ? start[axis] : start[axis] + (shape[follows[axis]] - 1) * step[axis];
    for (const Dim& position : {start[axis], last}) {
      // With open sizes the result may be empty, and then any position will do.
      const bool outside = position.bounds().greatest < 0 || provably_at_most(in[0].shape[axis], position);
      if (outside && product(shape).bounds().least > 0) fail("position {} is outside axis {}", position.text(), axis);
    }
  }
  return type;
}

Type Reshape::infer(Inference& in) const {
  in.expect_count(1, 1);
  if (product(in[0].shape) != product(shape)) {
    in.same(product(in[0].shape), product(shape), strf("a reshape to {} must keep the element count", describe(shape)));
  }
  return {in[0].dtype, shape};
}

Type Concat::infer(Inference& in) const {
  in.expect_count(1, SIZE_MAX);
  expect_alike(in);
  expect_axis(axis, in[0]);
  Type type = in[0];
  const std::string need = strf("the inputs must agree on every axis except {}", axis);
  for (size_t i = 1; i < in.count(); ++i) {
    for (int at = 0; at < type.rank(); ++at) {
      type.shape[at] = at == axis ? type.shape[at] + in[i].shape[at] : in.same(type.shape[at], in[i].shape[at], need);
    }
  }
  return type;
}

Type Gather::infer(Inference& in) const {
  in.expect_count(2, 2);
  expect_axis(axis, in[0]);
  if (in[1].dtype != DType::i32 && in[1].dtype != DType::i64) fail("the indices must be i32 or i64; add a Cast");
  Type type = in[0];
  type.shape.insert(type.shape.erase(type.shape.begin() + axis), in[1].shape.begin(), in[1].shape.end());
  return type;
}

Type Reduce::infer(Inference& in) const {
  in.expect_count(1, 1);
  expect_axes(axes, in[0]);
  if (kind > Kind::arg_min) fail("unknown kind of reduction");
  if (kind < Kind::max && in[0].dtype == DType::boolean) fail("booleans cannot be summed or multiplied; add a Cast");
  Type type = in[0];
  if (kind >= Kind::arg_max) {
    if (axes.size() != 1) fail("a position is found along exactly one axis");
    in.at_most(1, type.shape[axes[0]], "the axis cannot be empty");
    type.dtype = DType::i64;
  }
  for (const int64_t axis : axes) type.shape[axis] = 1;
  return type;
}

Type Softmax::infer(Inference& in) const {
  in.expect_count(1, 1);
  expect_floating(in[0]);
  expect_axis(axis, in[0]);
  return in[0];
}

Type Norm::infer(Inference& in) const {
  in.expect_count(1, 1);
  expect_floating(in[0]);
  expect_axes(axes, in[0]);
  return in[0];
}

Type MatMul::infer(Inference& in) {
  const DType dtype = expect_factors(in);
  const int rank = in[0].rank();
  if (rank < 2 || in[0].dtype == DType::boolean) fail("the inputs must be matrices of numbers");
  in.same(in[0].shape[rank - 1], in[1].shape[rank - 2], "the columns of input 0 must match the rows of input 1");
  Type type{dtype, in[0].shape};
  for (int axis = 0; axis < rank - 2; ++axis) {
    type.shape[axis] = in.broadcast(in[0].shape[axis], in[1].shape[axis], "the batch axes must agree or be 1");
  }
  type.shape.back() = in[1].shape.back();
  return type;
}

Type Attention::infer(Inference& in) {
  in.expect_count(3, 4);
  expect_alike(in);
  expect_floating(in[0]);
  if (in[0].rank() != 4) fail("the inputs must be [batch, heads, length, size]");
  Type type = in[0];
  for (int axis = 0; axis < 2; ++axis) {
    for (int i = 1; i < 3; ++i) in.same(type.shape[axis], in[i].shape[axis], "batch and heads must agree");
  }
  in.same(in[0].shape[3], in[1].shape[3], "queries and keys must have one size");
  in.same(in[1].shape[2], in[2].shape[2], "keys and values must have one length");
  const Shape scores{type.shape[0], type.shape[1], type.shape[2], in[1].shape[2]};
  for (int axis = 0; in.count() == 4 && axis < 4; ++axis) {
    if (in[3].shape[axis] != 1) in.same(scores[axis], in[3].shape[axis], "the bias must match the scores");
  }
  type.shape[3] = in[2].shape[3];
  return type;
}

Type Conv::infer(Inference& in) const {
  const DType dtype = expect_factors(in);
  if (dtype == in[0].dtype) expect_floating(in[0]);
  expect_filters(in, window, groups);
  in.same(in[0].shape[1], in[1].shape[1] * groups, "the input must have the channels that the weights expect");
  return {dtype, slide(in, window, in[1].shape[0], false)};
}

Type ConvTranspose::infer(Inference& in) const {
  expect_factors(in);
  expect_floating(in[0]);
  expect_filters(in, window, groups);
  in.same(in[0].shape[1], in[1].shape[0], "the input must have the channels that the weights expect");
  Shape shape{in[0].shape[0], in[1].shape[1] * groups};
  for (int axis = 0; axis < window.rank(); ++axis) {
    shape.push_back((in[0].shape[axis + 2] - 1) * window.stride[axis] + window.span(axis) - window.before[axis] -
                    window.after[axis]);
  }
  return {in[0].dtype, shape};
}

Type Pool::infer(Inference& in) const {
  in.expect_count(1, 1);
  expect_window(window, in[0]);
  if (kind > Kind::mean_with_padding) fail("unknown kind of pooling");
  if (kind != Kind::max) expect_floating(in[0]);
  return {in[0].dtype, slide(in, window, in[0].shape[1], ceil)};
}

Type Resize::infer(Inference& in) const {
  in.expect_count(1, 1);
  const size_t rank = in[0].shape.size();
  if (shape.size() != rank || step.size() != rank || offset.size() != rank || divisor.size() != rank) {
    fail("every axis needs a size and a scale");
  }
  if (linear) expect_floating(in[0]);
  for (size_t axis = 0; axis < rank; ++axis) {
    in.at_most(1, divisor[axis], "a scale must be positive");
    if (shape[axis] != in[0].shape[axis])
      in.at_most(min(shape[axis], 1), in[0].shape[axis], "an empty axis cannot grow");
  }
  return {in[0].dtype, shape};
}

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& each) { return each.name; }, op);
}

std::string describe(const Op& op) {
  std::vector<std::string> parts;
  const auto print = [&]<class T>(std::string_view key, const T& field) {
    std::string text;
    if constexpr (std::is_same_v<T, Shape>) {
      text = describe(field);
    } else if constexpr (std::is_same_v<T, Ints>) {
      text = describe(to_shape(field));
    } else if constexpr (std::is_same_v<T, Tensor>) {
      text = field.type().text();
    } else if constexpr (std::is_same_v<T, DType>) {
      text = name_of(field);
    } else if constexpr (std::is_enum_v<T>) {
      text = std::to_string(static_cast<int>(field));
    } else if constexpr (requires { field->text(); }) {
      text = field != nullptr ? field->text() : "";
    } else if constexpr (requires { field.text(); }) {
      text = field.text();
    } else {
      text = strf("{}", field);
    }
    parts.push_back(strf("{}={}", key, text));
  };
  std::visit([&]<class T>(const T& each) { T::fields(each, print); }, op);
  return parts.empty() ? std::string(name_of(op)) : strf("{}<{}>", name_of(op), join(parts, " "));
}

}  // namespace kiln
