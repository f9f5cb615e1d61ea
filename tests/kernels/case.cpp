#include "kernels/case.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace kiln::testing {
namespace {

Ints ascending(size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

bool slides(const Op& op) {
  return std::holds_alternative<Conv>(op) || std::holds_alternative<ConvTranspose>(op) ||
         std::holds_alternative<Pool>(op) || std::holds_alternative<Resize>(op);
}

Type result_type(const Op& op, const std::vector<Array>& operands) {
  Graph graph;
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Array& operand : operands) {
    const DType dtype = std::holds_alternative<BitCast>(op) ? operand.dtype.value() : operand.computed();
    values.push_back(graph.add(Input{std::to_string(values.size()), {dtype, operand.shape}}));
  }
  return graph.add(op, values).type();
}

/// Along the first `count` axes.
void broadcast(View& view, const Shape& shape, int count) {
  for (int axis = 0; axis < count; ++axis) {
    if (view.shape[axis] == shape[axis]) continue;
    view.shape[axis] = shape[axis];
    view.strides[axis] = 0;
  }
}

}  // namespace

Array Array::ordered(Ints axes) const {
  Array array = *this;
  array.order = std::move(axes);
  return array;
}

Array Array::channels_last() const {
  Array array = *this;
  array.last = true;
  return array;
}

Array Array::transposed() const {
  Ints axes = ascending(shape.size());
  std::swap(axes[axes.size() - 2], axes.back());
  return ordered(axes);
}

Array Array::inside(int axis, int64_t before, int64_t after) const {
  Array array = *this;
  array.irregular.push_back({axis, before, after});
  return array;
}

Array Array::stepping(int axis, int64_t step) const {
  Array array = *this;
  array.irregular.push_back({.axis = axis, .step = step});
  return array;
}

Array Array::of(DType type) const {
  Array array = *this;
  array.dtype = type;
  return array;
}

Array Array::constant() const {
  Array array = *this;
  array.is_constant = true;
  return array;
}

Array Array::holding(Values::Kind kind, double least, double greatest) const {
  Array array = *this;
  array.values = {kind, least, greatest};
  return array;
}

View Array::view(int buffer, Precision precision) const {
  Ints axes = order.empty() ? ascending(shape.size()) : order;
  if (last) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  View view{buffer, dtype.value_or(stored_as(precision)), shape, shape, 0, is_constant};
  Dim stride = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    const auto found = std::ranges::find(irregular, axes[i], &Axis::axis);
    const Axis rule = found != irregular.end() ? *found : Axis{};
    const Dim extent = rule.step == 0 ? 1 : shape[axes[i]] * std::abs(rule.step);
    view.strides[axes[i]] = stride * rule.step;
    view.offset += stride * (rule.step < 0 ? extent - 1 : Dim(rule.before));
    stride *= extent + rule.before + rule.after;
  }
  return view;
}

Case::Case(std::string title, Op main, std::vector<Array> arrays)
    : name(std::move(title)), op(std::move(main)), inputs(std::move(arrays)), operand_count_(inputs.size()) {
  const Type type = result_type(op, inputs);
  output_.shape = type.shape;
  output_.last = !inputs.empty() && inputs[0].last && !std::holds_alternative<Identity>(op);
  value_ = epilogue_.input(0, type.dtype);
}

int Case::add_extra(Array extra) {
  if (extra.shape.empty()) extra.shape = output_.shape;
  inputs.push_back(std::move(extra));
  return epilogue_.input(static_cast<int>(inputs.size() - operand_count_), inputs.back().computed());
}

Case& Case::then(Fn fn) {
  value_ = epilogue_.apply(fn, value_);
  return *this;
}

Case& Case::then(Fn fn, double number) {
  value_ = epilogue_.apply(fn, value_, epilogue_.real(number, dtype_so_far()));
  return *this;
}

Case& Case::then(Fn fn, Array extra) {
  value_ = epilogue_.apply(fn, value_, add_extra(std::move(extra)));
  return *this;
}

Case& Case::cast(DType dtype) {
  value_ = epilogue_.cast(value_, dtype);
  return *this;
}

Case& Case::where(const Array& condition, Array other) {
  const int test = add_extra(condition.of(DType::boolean));
  value_ = epilogue_.apply(Fn::select, test, value_, add_extra(std::move(other)));
  return *this;
}

Array Case::per_channel() const {
  Shape shape(output_.shape.size(), 1);
  const size_t axis = slides(op) ? 1 : shape.size() - 1;
  shape[axis] = output_.shape[axis];
  return Array(shape).constant();
}

Case& Case::residual() { return then(Fn::add, output_); }

Case& Case::then_add_bytes(Array bytes, double zero_point, double scale) {
  int addend = epilogue_.cast(add_extra(std::move(bytes)), DType::f32);
  if (zero_point != 0) addend = epilogue_.apply(Fn::sub, addend, epilogue_.real(zero_point, DType::f32));
  const Array number = Array(Shape(output_.shape.size(), 1)).of(DType::f32).constant().between(scale, scale);
  value_ = epilogue_.apply(Fn::add, value_, epilogue_.apply(Fn::mul, addend, add_extra(number)));
  return *this;
}

Case& Case::into(Array layout) {
  layout.shape = output_.shape;
  output_ = std::move(layout);
  return *this;
}

Case& Case::at(std::vector<Bindings> all) {
  sizes = std::move(all);
  return *this;
}

bool Case::is_product() const {
  const bool multiplies = std::holds_alternative<MatMul>(op) || std::holds_alternative<Attention>(op) ||
                          std::holds_alternative<Conv>(op) || std::holds_alternative<ConvTranspose>(op);
  return multiplies && inputs[0].computed() == DType::f32;
}

std::vector<Precision> Case::precisions() const {
  if (is_product()) return {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16};
  if (std::ranges::all_of(inputs, [](const Array& input) { return input.dtype.has_value(); })) return {Precision::fp32};
  return {Precision::fp32, Precision::fp16, Precision::bf16};
}

Group Case::group(Precision precision) const {
  Group group{.op = op, .epilogue = epilogue_.rooted_at(value_), .precision = precision};
  Array output = output_;
  if (!output.dtype && dtype_so_far() != DType::f32) output.dtype = dtype_so_far();
  group.output = output.view(static_cast<int>(inputs.size()), precision);
  const Shape& shape = group.output.shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    View view = inputs[i].view(static_cast<int>(i), precision);
    if (i >= operand_count_) {
      broadcast(view, shape, view.rank());
    } else if (std::holds_alternative<MatMul>(op)) {
      broadcast(view, shape, view.rank() - 2);
    } else if (std::holds_alternative<Attention>(op) && i == 3) {
      broadcast(view, {shape[0], shape[1], shape[2], inputs[1].shape[2]}, 4);
    }
    (i < operand_count_ ? group.operands : group.extras).push_back(view);
  }
  return group;
}

const Cases& all_cases() {
  static const Cases cases = [] {
    Cases table;
    add_product_cases(table);
    add_byte_cases(table);
    add_reduction_cases(table);
    add_elementwise_cases(table);
    add_order_cases(table);
    return table;
  }();
  return cases;
}

const Case& case_named(std::string_view name) {
  const auto found = std::ranges::find(all_cases(), name, &Case::name);
  ensure(found != all_cases().end(), "the table has no such case");
  return *found;
}

Window window(int rank, int64_t size, int64_t stride, int64_t padding, int64_t dilation) {
  return {Ints(rank, size), Ints(rank, stride), Ints(rank, dilation), Shape(rank, padding), Shape(rank, padding)};
}

}  // namespace kiln::testing
