// Which operators broadcast their inputs against each other.
#include <algorithm>
#include <array>

#include "import/broadcast.h"
#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

constexpr auto elementwise_broadcasters =
    std::to_array<std::string_view>({"Add",        "And",         "BitShift", "BitwiseAnd", "BitwiseOr",
                                     "BitwiseXor", "Div",         "Equal",    "Greater",    "GreaterOrEqual",
                                     "Less",       "LessOrEqual", "Max",      "Mean",       "Min",
                                     "Mod",        "Mul",         "Or",       "Pow",        "Sub",
                                     "Sum",        "Where",       "Xor"});

}  // namespace

void stretch_inputs(std::string_view op, Items& inputs) {
  const bool product = op == "MatMul" || op == "MatMulInteger" || op == "QLinearMatMul";
  if (!product && std::ranges::find(elementwise_broadcasters, op) == elementwise_broadcasters.end()) return;
  const size_t second_factor = op == "QLinearMatMul" ? 3 : 1;
  std::vector<Value*> places;
  Values operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].kind != Item::Kind::tensor || (product && i != 0 && i != second_factor)) continue;
    places.push_back(inputs[i].parts.data());
    operands.push_back(inputs[i].parts[0]);
  }
  operands = stretched_together(std::move(operands), product ? 2 : 0);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = operands[i];
}

}  // namespace kiln::onnx
