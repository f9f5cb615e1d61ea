#include "import/onnx/order.h"

#include <algorithm>
#include <unordered_map>

namespace kiln::onnx {
namespace {

class Sorter {
 public:
  explicit Sorter(const GraphProto& graph) : nodes_(graph.nodes), states_(nodes_.size()) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const std::string_view name : nodes_[i].outputs) {
        if (!name.empty() && !producers_.emplace(name, i).second) {
          fail("node \"{}\" writes the tensor \"{}\", which is already written; export the model again",
               name_of(nodes_[i]), name);
        }
      }
    }
  }

  std::vector<const NodeProto*> sorted(const Names& outputs) {
    for (const std::string_view name : outputs) {
      if (const auto found = producers_.find(name); found != producers_.end()) visit(found->second);
    }
    // That found which nodes are needed. A second walk takes them in the model's order.
    std::vector<const NodeProto*> needed = std::move(order_);
    order_.clear();
    std::ranges::sort(needed);
    std::ranges::fill(states_, State::fresh);
    for (const NodeProto* node : needed) visit(node - nodes_.data());
    return std::move(order_);
  }

 private:
  enum class State : uint8_t { fresh, waiting, done };

  /// Depth first, without recursion, since a chain may be as long as the model.
  void visit(size_t root) {
    if (states_[root] == State::done) return;
    std::vector<std::pair<size_t, size_t>> path{{root, 0}};  // A node, and how many of its inputs have been seen.
    while (!path.empty()) {
      const size_t at = path.back().first;
      const size_t next = path.back().second++;
      const NodeProto& node = nodes_[at];
      states_[at] = State::waiting;
      if (next == node.inputs.size() + node.captures.size()) {
        states_[at] = State::done;
        order_.push_back(&node);
        path.pop_back();
        continue;
      }
      const std::string_view name =
          next < node.inputs.size() ? node.inputs[next] : node.captures[next - node.inputs.size()];
      const auto found = producers_.find(name);
      if (found == producers_.end() || states_[found->second] == State::done) continue;
      if (states_[found->second] == State::waiting) {
        fail(
            "the graph has a cycle: node \"{}\" ({}) reads \"{}\", which depends on that node's own result; export "
            "the model again",
            name_of(node), node.op, name);
      }
      path.emplace_back(found->second, 0);
    }
  }

  const std::vector<NodeProto>& nodes_;
  std::vector<State> states_;
  std::unordered_map<std::string_view, size_t> producers_;
  std::vector<const NodeProto*> order_;
};

}  // namespace

std::string_view name_of(const NodeProto& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

std::vector<const NodeProto*> needed_in_order(const GraphProto& graph, const Names& outputs) {
  return Sorter(graph).sorted(outputs);
}

}  // namespace kiln::onnx
