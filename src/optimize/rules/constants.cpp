#include <algorithm>
#include <cmath>

#include "core/files.h"
#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"
#include "reference/reference.h"
#include "reference/scalar.h"

namespace kiln::rules {
namespace {

/// Up to this many elements, neither a copy nor the reference's pace matters.
constexpr int64_t few_elements = 1 << 14;
/// How large a result may be, if it is larger than its inputs.
constexpr int64_t most_new_elements = 1 << 22;
/// Once a graph has this much in constants that it worked out, no more may grow.
constexpr size_t most_made_bytes = 256 << 20;
/// About a second of the reference.
constexpr double most_operations = 1 << 28;

Value source_of(Value known_value) { return known_value.constant() != nullptr ? known_value : known_value.input(0); }
int64_t count_of(Value x) { return product(x.shape()).value(); }

int64_t distinct_elements(const Strided& view) {
  int64_t count = 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) count *= view.strides[axis] == 0 ? 1 : view.shape[axis];
  return count;
}

double operations(Value x) {
  const auto size = [](Value value) { return static_cast<double>(count_of(value)); };
  const auto length = [](Value value, int axis) { return static_cast<double>(value.dim(axis).value()); };
  if (x.as<MatMul>() != nullptr) return size(x) * length(x.input(0), -1);
  if (is_product(x)) return size(x) * size(x.input(1)) / length(x, 1);
  if (x.as<Attention>() != nullptr) return (size(x) + size(x.input(0))) * length(x.input(1), 2);
  if (const auto* pool = x.as<Pool>()) return size(x) * static_cast<double>(element_count(pool->window.size));
  if (x.as<Suppress>() != nullptr) return size(x) * length(x, -1);
  // The size of a box decides how many samples it takes.
  if (x.as<RoiAlign>() != nullptr) return size(x) * length(x.input(0), 2) * length(x.input(0), 3);
  return 0;
}

Strided stretched(Strided view, const Ints& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  view.shape = shape;
  return view;
}

/// result = combine(result, operand), where the operand broadcasts.
template <class Combine>
void combine_in_place(Tensor& result, const Tensor& operand, Combine combine) {
  const Ints& shape = result.shape();
  const Ints strides = stretched(operand.strided(), shape).strides;
  // Along the axes from `outer` on, the operand either repeats one element or is dense.
  size_t outer = shape.size();
  int64_t run = 1;
  int64_t step = 0;
  for (; outer > 0; run *= shape[--outer]) {
    if (run == 1) step = strides[outer - 1];
    if (shape[outer - 1] != 1 && strides[outer - 1] != step * run) break;
  }
  float* to = result.mutable_values<float>().data();
  const float* elements = operand.values<float>().data();
  for (int64_t line = 0, lines = result.count() / run; line < lines; ++line, to += run) {
    const float* from = elements;
    int64_t rest = line;
    for (size_t axis = outer; axis-- > 0; rest /= shape[axis]) from += rest % shape[axis] * strides[axis];
    for (int64_t i = 0; i < run; ++i) to[i] = combine(to[i], from[i * step]);
  }
}

/// The arithmetic that is done to whole weights, at the pace of memory. It gives what the reference would.
std::optional<Tensor> quick_map(Value x, const Ints& shape) {
  auto [fn, args] = call_of(x);
  const bool arithmetic = fn >= Fn::add && fn <= Fn::div && computed_as(x.dtype()) == DType::f32;
  if (fn != Fn::cast && !arithmetic) return {};
  if ((fn == Fn::add || fn == Fn::mul) && count_of(args[0]) < count_of(args[1])) std::swap(args[0], args[1]);
  Tensor result(arithmetic ? DType::f32 : x.dtype(), shape);
  copy_in_strips(stretched(*known(args[0]), shape), result.strided());
  if (!arithmetic) return result;
  const Tensor operand = tensor_of(args[1], DType::f32);
  switch (fn) {
    case Fn::add: combine_in_place(result, operand, std::plus<>()); break;
    case Fn::sub: combine_in_place(result, operand, std::minus<>()); break;
    case Fn::mul: combine_in_place(result, operand, std::multiplies<>()); break;
    default: combine_in_place(result, operand, std::divides<>());
  }
  return result;
}

/// Goes through the right side row by row, where the reference would stride down its columns.
Tensor row_times_matrix(const Tensor& row, const Tensor& matrix, const Ints& shape) {
  std::vector<double> sums(shape.back());
  const float* weight = matrix.values<float>().data();
  for (const double factor : row.values<float>()) {
    for (double& sum : sums) sum += factor * *weight++;
  }
  return Tensor::of_reals(DType::f64, shape, sums);
}

Tensor concatenated(const std::vector<Strided>& parts, int64_t axis, DType dtype, const Ints& shape) {
  Tensor result(dtype, shape);
  Strided place = result.strided();
  for (const Strided& part : parts) {
    place.shape = part.shape;
    copy_in_strips(part, place);
    place.data = static_cast<std::byte*>(place.data) + part.shape[axis] * place.strides[axis] * size_of(dtype);
  }
  return result;
}

/// FP16 and BF16 results of a Map come in FP32.
Tensor compute(Value x, const std::vector<Strided>& inputs) {
  const Ints shape = evaluate(x.shape());
  if (x.as<Reshape>() != nullptr) return tensor_of(x.input(0), x.dtype()).reshaped(shape);
  if (x.as<BitCast>() != nullptr && x.dtype() != DType::boolean) {
    return Tensor(x.dtype(), shape, tensor_of(x.input(0), x.input(0).dtype()).bytes()).aligned();
  }
  if (const auto* op = x.as<Concat>()) return concatenated(inputs, op->axis, x.dtype(), shape);
  if (x.as<MatMul>() != nullptr && computed_as(x.dtype()) == DType::f32 && count_of(x) == shape.back()) {
    return row_times_matrix(tensor_of(x.input(0), DType::f32), tensor_of(x.input(1), DType::f32), shape)
        .converted(x.dtype());
  }
  if (auto result = quick_map(x, shape)) return *result;
  return reference::evaluate(x.node().op, inputs, x.as<Map>() != nullptr ? computed_as(x.dtype()) : x.dtype(), shape);
}

/// Arithmetic on FP16 values is done in FP32, so storing a result early must not lose it. A weight among many may
/// vanish, but not an epsilon or a variance.
bool survives(const Tensor& exact, const Tensor& rounded) {
  const bool matrix = std::ranges::count_if(exact.shape(), [](int64_t size) { return size > 1; }) > 1;
  const Tensor widened = rounded.converted(DType::f32);
  return std::ranges::equal(exact.values<float>(), widened.values<float>(), [&](float before, float after) {
    if (!std::isfinite(before)) return true;
    return matrix ? std::isfinite(after) : std::fabs(after - before) <= std::fabs(before) / 256;
  });
}

/// A transposition of weights stays a view of the model's file, and a broadcast stays small.
Rewrite fold_view(Value x) {
  const auto view = known(x);
  if (!view || distinct_elements(*view) < count_of(x)) return {};
  if (count_of(x) > few_elements && count_of(x) == count_of(x.input(0))) return {};
  return constant(x.graph(), tensor_of(x, x.dtype()));
}

bool depends_on_sizes(const Op& op) {
  bool open = false;
  for_each_size(op, [&](const Dim& size) { open = open || !size.is_constant(); });
  return open;
}

/// A number of type FP16 keeps the precision of FP32.
Rewrite fold_number(Value x) {
  std::vector<reference::Scalar> inputs;
  for (const Value input : x.node().inputs) {
    const auto step = splat(input);
    if (!step) return {};
    inputs.push_back({step->real, step->integer});
  }
  const reference::Scalar result = reference::Calculator(x.as<Map>()->expr)(inputs);
  const double real = x.dtype() == DType::f64 ? result.real : static_cast<float>(result.real);
  return single(x.graph(), {.dtype = x.dtype(), .real = real, .integer = result.integer}, x.rank());
}

/// The model's own weights come from no node.
size_t bytes_made_before(Value x) {
  size_t bytes = 0;
  for (int id = 0; id < x.id() && bytes <= most_made_bytes; ++id) {
    const Value each = x.graph().value(id);
    if (each.constant() != nullptr && !each.node().origin.empty()) bytes += each.constant()->bytes().size;
  }
  return bytes;
}

Rewrite fold(Value x, const Usage& /*usage*/) {
  if (x.constant() != nullptr || x.as<Input>() != nullptr || !is_static(x.shape())) return {};
  const int64_t count = count_of(x);
  if (count == 0) return constant(x.graph(), Tensor(x.dtype(), evaluate(x.shape())));
  if (x.as<Reindex>() != nullptr) return fold_view(x);
  if (x.as<Map>() != nullptr && count == 1) return splat(x) ? Rewrite() : fold_number(x);
  if (const auto* source = x.as<Reshape>() != nullptr ? x.input(0).as<Constant>() : nullptr) {
    if (source->value.count() != count) return {};
    return x.graph().add(Constant{source->value.reshaped(evaluate(x.shape())), source->dtype});
  }

  std::vector<Strided> inputs;
  int64_t read = 0;
  for (const Value input : x.node().inputs) {
    auto view = known(input);
    if (!view) return {};
    read += distinct_elements(*view);
    inputs.push_back(std::move(*view));
  }
  if (depends_on_sizes(x.node().op)) return {};
  const auto repeats = [](const Strided& view) { return distinct_elements(view) < element_count(view.shape); };
  const bool repeated = (x.as<Reshape>() != nullptr || x.as<Map>() != nullptr) && std::ranges::any_of(inputs, repeats);
  if (count > std::max(read, repeated ? few_elements : most_new_elements)) return decline("it would grow too large");
  if (count > std::max(read, few_elements) && bytes_made_before(x) > most_made_bytes) {
    return decline("the constants have grown enough");
  }
  // The reference spells out a broadcast, however small the result is.
  const auto vast = [&](const Strided& view) { return element_count(view.shape) > std::max(read, most_new_elements); };
  if (std::ranges::any_of(inputs, vast)) return decline("its input would grow too large");
  if (operations(x) > most_operations) return decline("it would take too long");
  // Once it is split, each of its steps is quick.
  if (x.as<Map>() != nullptr && call_of(x).fn == Fn::input && count > few_elements) return {};

  const Tensor exact = compute(x, inputs);
  const Tensor result = exact.converted(x.dtype());
  if (exact.dtype() != x.dtype() && !survives(exact, result)) return {};
  for (const Value input : x.node().inputs) {
    const Tensor& source = *source_of(input).constant();
    if (source.count() > few_elements) release_pages(source.bytes());
  }
  return constant(x.graph(), result);
}

/// Products pack their weights anyway; every other kernel would stride through them on each run.
Rewrite lay_out_constants(Value x, const Usage& /*usage*/) {
  if (is_product(x) || is_view(x)) return {};
  std::vector<Value> inputs = x.node().inputs;
  for (Value& input : inputs) {
    const auto view = input.as<Reindex>() != nullptr ? known(input) : std::nullopt;
    if (view && distinct_elements(*view) == count_of(input))
      input = constant(x.graph(), tensor_of(input, input.dtype()));
  }
  return inputs == x.node().inputs ? Value() : again(x, inputs);
}

}  // namespace

Rules constants() { return {{"constant folding", fold}}; }
Rules dense_constants() { return {{"dense constants", lay_out_constants}}; }

}  // namespace kiln::rules
