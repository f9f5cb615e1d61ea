#include "import/tensorflow/operators.h"

#include <unordered_map>

#include "core/error.h"
#include "core/words.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

std::string why_unsupported(std::string_view op) {
  if (is_among(op, "Enter RefEnter Exit LoopCond NextIteration While StatelessWhile") ||
      op.starts_with("TensorArray") || op.starts_with("TensorList")) {
    return "TensorFlow's loops are not supported; unroll it, cut it off with --output or --shape, or convert the model "
           "to ONNX";
  }
  if (op.starts_with("Decode") || op.starts_with("Parse") || op.starts_with("Queue") || op.starts_with("Iterator") ||
      op.ends_with("QueueV2") || op.ends_with("Iterator") || op == "ReadFile") {
    return "reading and decoding data is the caller's part; make a later tensor the input, as in --shape "
           "NAME=1x224x224x3";
  }
  if (op.find("Random") != std::string_view::npos || op.find("Rng") != std::string_view::npos ||
      op == "TruncatedNormal") {
    return "random numbers are not supported; save the model for inference, or make this tensor an input with --shape";
  }
  if (op == "XlaCallModule")
    return "it holds a program from JAX; export the model with TensorFlow's own operators, or as ONNX";
  return "the operator is not supported; cut it off with --output or --shape, or save the model without it";
}

}  // namespace

const Operator& importer_for(const NodeDef& node) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> all;
    for (const Family family :
         {arithmetic_operators(), movement_operators(), indexing_operators(), layer_operators()}) {
      for (const Operator& each : family) {
        for (const std::string_view name : words_in(each.names)) {
          ensure(all.emplace(name, &each).second, "an operator has two importers");
        }
      }
    }
    return all;
  }();
  const auto found = by_name.find(node.op);
  if (found == by_name.end()) fail("{}", why_unsupported(node.op));
  for (const Attribute& attribute : node.attributes) {
    if (attribute.name.starts_with('_')) continue;  // TensorFlow's notes to itself.
    for (const int64_t type : attribute.types) {
      if (!is_usable(type)) dtype_of(type);
    }
    if (attribute.types.empty() && !is_among(attribute.name, found->second->attributes) &&
        !(attribute.is_parameter && attribute.name == "T")) {
      fail("the attribute \"{}\" is not supported; save the model without it", attribute.name);
    }
    if (attribute.name == "data_format" && !attribute.texts.empty() &&
        !is_among(attribute.texts[0], "NHWC NCHW NDHWC NCDHW")) {
      fail("the data format \"{}\" is not supported; save the model with NHWC or NCHW", attribute.texts[0]);
    }
  }
  return *found->second;
}

}  // namespace kiln::tensorflow
