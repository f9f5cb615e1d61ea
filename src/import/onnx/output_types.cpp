#include "import/onnx/output_types.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "import/onnx/weights.h"

namespace kiln::onnx {
namespace {

// As TensorProto numbers them.
constexpr int64_t float_code = 1, uint8_code = 2, int64_code = 7, bool_code = 9;

constexpr auto boolean_makers = std::to_array<std::string_view>(
    {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "OptionalHasElement"});
constexpr auto index_makers = std::to_array<std::string_view>(
    {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "SequenceLength", "Shape", "Size"});

/// A tensor's element type, or if that is 0, the tensor that it takes its type from.
struct TypeClue {
  int64_t code = 0;
  std::string_view like;
};

std::string_view name_at(const Names& names, size_t index) { return index < names.size() ? names[index] : ""; }

TypeClue clue_to(const NodeProto& node, size_t output) {
  const std::string_view op = node.op;
  if (std::ranges::count(boolean_makers, op) != 0 || (op == "Dropout" && output > 0)) return {bool_code};
  if (std::ranges::count(index_makers, op) != 0) return {int64_code};
  if (output > 0 && (op == "TopK" || op == "Unique" || op == "MaxPool")) return {int64_code};
  for (const Attribute& attribute : node.attributes) {
    const std::string_view name = attribute.name;
    if ((name == "to" || name == "dtype" || name == "output_dtype") && !attribute.integers.empty()) {
      return {attribute.integers[0]};
    }
    if (name == "value" && attribute.kind == Attribute::Kind::tensor)
      return {read_tensor(attribute.bytes).element_type};
    if (name == "value_int" || name == "value_ints") return {int64_code};
    // A Loop's body gives its condition first.
    if (attribute.graph) return {.like = name_at(attribute.graph->outputs, output + (op == "Loop" ? 1 : 0))};
  }
  if (op == "ConstantOfShape") return {float_code};
  if (op == "QuantizeLinear" && name_at(node.inputs, 2).empty()) return {uint8_code};
  if (op == "QuantizeLinear" || op == "OneHot") return {.like = name_at(node.inputs, 2)};
  const bool second = op == "Where" || op == "CastLike" || op == "DequantizeLinear" || op == "SequenceInsert";
  return {.like = name_at(node.inputs, second ? 1 : 0)};
}

/// The first clue to a name stands, so declarations come before nodes.
void collect_clues(const GraphProto& graph, std::unordered_map<std::string_view, TypeClue>& clues) {
  const auto declare = [&](const ValueInfo& tensor) {
    if (tensor.element_type != 0) clues.emplace(tensor.name, TypeClue{tensor.element_type});
  };
  std::ranges::for_each(graph.declared_outputs, declare);
  std::ranges::for_each(graph.inputs, declare);
  std::ranges::for_each(graph.declared_values, declare, read_declaration);
  for (const Initializer& weight : graph.initializers) {
    if (!weight.is_sparse) declare({.name = weight.name, .element_type = read_tensor(weight.tensor).element_type});
  }
  for (const NodeProto& node : graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) clues.emplace(node.outputs[i], clue_to(node, i));
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      collect_clues(*attribute.graph, clues);
      const std::vector<ValueInfo>& parameters = attribute.graph->inputs;
      for (size_t i = 0; i < parameters.size(); ++i) {
        clues.emplace(parameters[i].name, TypeClue{.like = name_at(node.inputs, i)});
      }
    }
  }
}

}  // namespace

DType expected_dtype(const GraphProto& graph, std::string_view tensor) {
  const auto declared = std::ranges::find(graph.declared_outputs, tensor, &ValueInfo::name);
  if (declared != graph.declared_outputs.end() && declared->element_type != 0) return dtype_of(declared->element_type);
  std::unordered_map<std::string_view, TypeClue> clues;
  collect_clues(graph, clues);
  for (std::unordered_set<std::string_view> seen{""}; clues.contains(tensor) && seen.insert(tensor).second;) {
    const TypeClue& clue = clues.at(tensor);
    if (clue.code != 0) return dtype_of(clue.code);
    tensor = clue.like;
  }
  return DType::f32;
}

}  // namespace kiln::onnx
