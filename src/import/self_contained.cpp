#include "import/self_contained.h"

#include <map>
#include <memory>
#include <vector>

#include "import/onnx/weights.h"

namespace kiln {
namespace {

void load_if_external(std::string_view tensor, onnx::Weights& weights) {
  if (onnx::read_tensor(tensor).is_external) weights.load(tensor);
}

void load_external(const onnx::GraphProto& graph, onnx::Weights& weights);

void load_external(const std::vector<onnx::Attribute>& attributes, onnx::Weights& weights) {
  for (const onnx::Attribute& attribute : attributes) {
    if (attribute.kind == onnx::Attribute::Kind::tensor) load_if_external(attribute.bytes, weights);
    if (attribute.graph != nullptr) load_external(*attribute.graph, weights);
  }
}

void load_external(const onnx::GraphProto& graph, onnx::Weights& weights) {
  for (const onnx::Initializer& initializer : graph.initializers) load_if_external(initializer.tensor, weights);
  for (const onnx::NodeProto& node : graph.nodes) load_external(node.attributes, weights);
}

}  // namespace

ModelSource self_contained(const ModelSource& source) {
  ModelSource reading = source;
  reading.external_data = std::make_shared<std::map<std::string, Blob>>();
  if (source.external_data != nullptr) *reading.external_data = *source.external_data;
  onnx::Weights weights(reading);
  const onnx::Model model = onnx::read_model(source.bytes.view());
  load_external(model.graph, weights);
  for (const onnx::Function& function : model.functions) {
    load_external(function.body, weights);
    load_external(function.defaults, weights);
  }
  return {.bytes = source.bytes, .name = source.name, .external_data = reading.external_data};
}

}  // namespace kiln
