#include "import/onnx/survey.h"

#include <algorithm>

#include "import/onnx/operators.h"
#include "import/onnx/order.h"

namespace kiln::onnx {

std::vector<Remark> unknown_operators(const Model& model) {
  std::vector<const GraphProto*> graphs{&model.graph};
  for (const Function& function : model.functions) graphs.push_back(&function.body);
  std::vector<Remark> remarks;
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (const NodeProto* node : needed_in_order(*graphs[i], graphs[i]->outputs)) {
      for (const Attribute& attribute : node->attributes) {
        if (attribute.graph) graphs.push_back(attribute.graph.get());
      }
      const auto defines = [&](const Function& each) { return each.name == node->op && each.domain == node->domain; };
      if (node->domain.empty() && find_operator(node->op) != nullptr) continue;
      if (std::ranges::any_of(model.functions, defines)) continue;
      remarks.push_back({Severity::error, std::string(name_of(*node)), std::string(node->op),
                         "the operator is not supported; export the model with those in docs/operators.md"});
    }
  }
  return remarks;
}

}  // namespace kiln::onnx
