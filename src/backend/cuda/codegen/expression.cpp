// Scalar expressions as device code.
#include <bit>
#include <cmath>

#include "backend/cuda/codegen/writer.h"
#include "core/error.h"

namespace kiln::cuda {

std::string device_type(DType dtype) { return std::string(name_of(dtype)); }

std::string real_literal(double value, DType dtype) {
  if (dtype == DType::f64) return strf("__longlong_as_double({:#x}ULL)", std::bit_cast<uint64_t>(value));
  return strf("__uint_as_float({:#x}U)", std::bit_cast<uint32_t>(static_cast<float>(value)));
}

std::string expression_code(const Expr& expr, const std::vector<std::string>& inputs) {
  std::string code;
  size_t number = 0;
  for (const Expr::Step& step : expr.steps()) {
    const DType dtype = computed_as(step.dtype);
    std::string value;
    if (step.fn == Fn::input) {
      value = inputs.at(step.integer);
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
  return code + strf("  return t{};\n", number - 1);
}

}  // namespace kiln::cuda
