#include "import/onnx/ports.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "import/onnx/weights.h"

namespace kiln::onnx {
namespace {

void expect_tensor(const GraphProto& body, std::string_view wanted) {
  Names names = body.outputs;
  for (const NodeProto& node : body.nodes) names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  for (const ValueInfo& input : body.inputs) names.push_back(input.name);
  for (const Initializer& initializer : body.initializers) names.push_back(initializer.name);
  if (!wanted.empty() && std::ranges::find(names, wanted) != names.end()) return;
  std::vector<std::string> similar;
  for (const std::string_view name : std::set(names.begin(), names.end())) {
    if (name.find(wanted) != std::string_view::npos) similar.emplace_back(name);
  }
  fail("--output names \"{}\", but the model has no such tensor; its outputs are {}{}", wanted,
       list_names({body.outputs.begin(), body.outputs.end()}),
       similar.empty() ? "" : strf("\n  hint: it has {}", list_names(similar)));
}

}  // namespace

std::vector<std::pair<std::string_view, Value>> add_model_inputs(const GraphProto& body, const ImportOptions& options,
                                                                 Graph& graph, Witness* witness) {
  std::vector<std::pair<std::string_view, Value>> inputs;
  // Old files list every weight as an input too.
  std::unordered_set<std::string_view> weights;
  for (const Initializer& initializer : body.initializers) weights.insert(initializer.name);
  Names names;
  std::vector<DeclaredInput> declared;
  for (const ValueInfo& input : body.inputs) {
    const std::string name(input.name);
    if (weights.contains(name) && !options.constants.contains(name)) continue;
    try {
      if (!input.is_tensor) fail("only tensors are supported, not sequences or maps; export it as tensors");
      declared.push_back({name, dtype_of(input.element_type), input.axes});
    } catch (const Failure& failure) {
      if (witness == nullptr) throw failure.within(strf("input \"{}\"", name));
      witness->remark({Severity::error, name, "Input", failure.what()});
      inputs.emplace_back(input.name, Value());
      continue;
    }
    names.push_back(input.name);
  }
  const Values values = add_inputs(graph, std::move(declared), options);
  for (size_t i = 0; i < values.size(); ++i) inputs.emplace_back(names[i], values[i]);
  return inputs;
}

Names chosen_outputs(const GraphProto& body, const ImportOptions& options) {
  for (const std::string& name : options.outputs) expect_tensor(body, name);
  Names outputs = options.outputs.empty() ? body.outputs : Names(options.outputs.begin(), options.outputs.end());
  std::unordered_set<std::string_view> seen;
  std::erase_if(outputs, [&](std::string_view name) { return !seen.insert(name).second; });
  if (outputs.empty()) fail("the model has no outputs; name a tensor with --output");
  return outputs;
}

}  // namespace kiln::onnx
