#include "import/tensorflow/guests.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/words.h"
#include "import/plugins.h"
#include "import/tensorflow/fragments.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

/// The file does not tell a list of one from a single value, so that counts as single. Types and functions are left
/// out.
std::optional<PluginAttribute> attribute_for_plugin(const Attribute& attribute, const Workspace& workspace) {
  const std::string name(attribute.name);
  const auto shape_for = [](const auto& list) { return list.size() == 1 ? Ints() : Ints{std::ssize(list)}; };
  const Ints& integers =
      attribute.shapes.size() == 1 && attribute.shapes[0] ? *attribute.shapes[0] : attribute.integers;
  constexpr auto numbers = PluginAttribute::Kind::numbers;
  if (!integers.empty()) return {{name, numbers, Tensor::of_integers(DType::i64, shape_for(integers), integers)}};
  if (!attribute.reals.empty()) {
    return {{name, numbers, Tensor::of_reals(DType::f64, shape_for(attribute.reals), attribute.reals)}};
  }
  if (attribute.texts.size() == 1) return PluginAttribute::of_text(name, Blob::copy_of(attribute.texts[0]));
  if (!attribute.texts.empty()) return PluginAttribute::of_texts(name, attribute.texts);
  if (attribute.tensor.empty()) return std::nullopt;
  const TensorProto proto = read_tensor(attribute.tensor);
  const Tensor listed = listed_elements(proto, workspace.model_bytes);
  if (listed.count() != element_count(proto.shape)) fail("the attribute \"{}\" does not list all its elements", name);
  return {{name, PluginAttribute::Kind::tensor, listed.reshaped(proto.shape)}};
}

/// Kiln takes a variable's handle for its value, but a function that TensorFlow runs wants the handle.
bool takes_handle(const NodeDef& node, size_t input) {
  const Attribute* types = node.op.ends_with("While") ? node.attribute("T") : nullptr;
  return types != nullptr && input < types->types.size() && type_text(types->types[input]) == "resource";
}

}  // namespace

std::set<int> ports_read(const NodeList& body, const NodeDef& node, const std::vector<Edge>& results) {
  std::set<int> ports;
  const auto add = [&](const std::vector<Edge>& edges) {
    for (const Edge edge : edges) {
      if (&body.nodes[edge.node] == &node) ports.insert(edge.port);
    }
  };
  add(results);
  for (const NodeDef& other : body.nodes) add(other.inputs);
  constexpr int most_ports = 1 << 16;
  if (!ports.empty() && *ports.rbegin() >= most_ports) fail("it has no output {}", *ports.rbegin());
  return ports.empty() ? std::set{0} : ports;
}

Wires plugin_wires(Foresight& foresight, Workspace& workspace,
                   const std::shared_ptr<const PluginDefinition>& definition, const NodeDef& node, const Wires& inputs,
                   size_t output_count) {
  PluginUse use = use_of(definition);
  for (const Attribute& attribute : node.attributes) {
    if (attribute.name.starts_with('_')) continue;
    if (auto known = attribute_for_plugin(attribute, workspace)) use.attributes.push_back(std::move(*known));
  }
  Values values;
  for (const Wire& input : inputs) {
    if (input.state != Wire::State::value) fail("plugin \"{}\" can take only tensors of numbers", use.title());
    values.push_back(input.value);
  }
  Wires wires;
  for (const Value result : import_plugin(foresight, std::move(use), values, output_count)) {
    wires.push_back({Wire::State::value, result});
  }
  return wires;
}

bool can_hand_over(const NodeDef& node) {
  const bool is_control = is_among(node.op, "Enter RefEnter Exit RefExit NextIteration RefNextIteration LoopCond");
  const bool has_state = node.op.starts_with("TensorArray") || node.op.find("Variable") != std::string_view::npos;
  return !is_control && !has_state && !node.op.starts_with("Placeholder") && node.op != "Assert" && node.op != "NoOp";
}

Wires provider_wires(Foresight& foresight, Fallback& fallback, const NodeDef& node, const Wires& inputs,
                     const std::set<int>& ports, const std::string& refusal) {
  Fragment fragment = fragment_of(node, ports);
  fragment.origin = foresight.graph().stamp;
  fragment.refusal = refusal;
  std::vector<Crossing> fillings;
  for (const Wire& input : inputs) {
    if (input.value && takes_handle(node, fragment.operands.size())) {
      const std::vector<Crossing> variable = fallback.withhold(variable_fragment(input.value));
      fragment.operands.push_back(variable[0]);
      fillings.push_back(variable[1]);
    } else {
      fragment.operands.push_back({input.value, input.withheld});
    }
  }
  fragment.operands.insert(fragment.operands.end(), fillings.begin(), fillings.end());
  Wires wires;
  for (const Crossing& result : fallback.hand_over(foresight, std::move(fragment))) {
    const Wire::State state = result.value ? Wire::State::value : Wire::State::withheld;
    wires.push_back({.state = state, .value = result.value, .withheld = result.withheld});
  }
  return wires;
}

}  // namespace kiln::tensorflow
