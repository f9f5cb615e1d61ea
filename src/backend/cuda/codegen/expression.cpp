// Scalar expressions as device code.
#include <bit>
#include <cmath>

#include "backend/cuda/codegen/writer.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

/// The step whose nearest byte is the result, or -1.
int rounded_to_byte(const Expr& expr) {
  const std::vector<Expr::Step>& steps = expr.steps();
  if (expr.result().fn != Fn::cast || !is_byte(expr.dtype())) return -1;
  const Expr::Step& whole = steps[expr.result().args[0]];
  if (whole.dtype != DType::f32) return -1;
  if (whole.fn == Fn::round) return whole.args[0];
  if (whole.fn != Fn::add || steps[whole.args[0]].fn != Fn::round) return -1;
  const Expr::Step& zero_point = steps[whole.args[1]];
  return zero_point.fn == Fn::constant && zero_point.real == std::round(zero_point.real) ? expr.result().args[0] : -1;
}

/// The pack of bytes that the step casts to FP32, if it does.
const InputCode* widened_bytes(const Expr& expr, const Expr::Step& step, const std::vector<InputCode>& inputs) {
  if (step.fn != Fn::cast || step.dtype != DType::f32) return nullptr;
  const Expr::Step& source = expr.steps()[step.args[0]];
  const bool is_packed = source.fn == Fn::input && !inputs.at(source.integer).index.empty();
  return is_packed && is_byte(source.dtype) ? &inputs.at(source.integer) : nullptr;
}

}  // namespace

std::string device_type(DType dtype) { return std::string(name_of(dtype)); }

std::string real_literal(double value, DType dtype) {
  if (dtype == DType::f64) return strf("__longlong_as_double({:#x}ULL)", std::bit_cast<uint64_t>(value));
  return strf("__uint_as_float({:#x}U)", std::bit_cast<uint32_t>(static_cast<float>(value)));
}

std::string expression_code(const Expr& expr, const std::vector<InputCode>& inputs) {
  std::string code;
  size_t number = 0;
  for (const Expr::Step& step : expr.steps()) {
    const DType dtype = computed_as(step.dtype);
    std::string value;
    if (step.fn == Fn::input) {
      const InputCode& input = inputs.at(step.integer);
      value = input.index.empty() ? input.name : strf("{}[{}]", input.name, input.index);
    } else if (const InputCode* bytes = widened_bytes(expr, step, inputs)) {
      value = strf("{}.as_float({})", bytes->name, bytes->index);
    } else if (step.fn == Fn::constant) {
      value = is_floating(dtype)
                  ? real_literal(step.real, dtype)
                  : strf("static_cast<{}>({:#x}ULL)", device_type(dtype), static_cast<uint64_t>(step.integer));
    } else {
      const std::vector<int> args(step.args.begin(), step.args.begin() + arity(step.fn));
      value = strf("fn::{}{}({})", name_of(step.fn), step.fn == Fn::cast ? strf("<{}>", device_type(step.dtype)) : "",
                   join(args, ", ", [](int arg) { return strf("t{}", arg); }));
    }
    code += strf("  const {} t{} = {};\n", device_type(dtype), number++, value);
  }
  if (const int real = rounded_to_byte(expr); real >= 0)
    return code + strf("  return Unrounded<{}>{{t{}}};\n", device_type(expr.dtype()), real);
  return code + strf("  return t{};\n", number - 1);
}

}  // namespace kiln::cuda
