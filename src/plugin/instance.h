// Calls across the plugin ABI, for one node.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "plugin/registry.h"

namespace kiln::plugin {

/// Fails, naming the plugin, if `function` returns an error or throws.
void call_across(const PluginUse& use, const std::function<const char*()>& function);

/// A node in the ABI's form.
class NodeView {
 public:
  /// `input_count` includes the gaps.
  NodeView(const PluginUse& use, const Origin& origin, size_t input_count, size_t output_count);
  NodeView(const NodeView&) = delete;
  NodeView& operator=(const NodeView&) = delete;

  const kiln_plugin_node* get() const { return &node_; }

 private:
  std::string name_;
  std::vector<PluginAttribute> values_;
  std::vector<kiln_attribute> attributes_;
  kiln_plugin_node node_{};
};

/// The memory of one run. All tensors are dense, so their strides are not read.
struct Operands {
  std::vector<Strided> inputs;   ///< Without the gaps.
  std::vector<Strided> outputs;  ///< One whose shape depends on data gets that shape, and its memory, during the run.
  std::byte* scratch = nullptr;
  size_t scratch_bytes = 0;
  std::function<void*(size_t output, size_t bytes)> allocate;

  /// With the outputs' types at these sizes, and no memory yet.
  static Operands for_outputs_of(const PluginUse& use, const Bindings& sizes);
};

bool depends_on_data(const Strided& output);

/// A plugin with its state for one node. Threads may share it.
class Instance {
 public:
  /// The use must have its definition. `gpu` is -1 for the CPU. Fails if the plugin has no function for that.
  Instance(std::shared_ptr<const PluginUse> use, Origin origin, size_t input_count, int gpu);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  bool on_gpu() const { return gpu_ >= 0; }
  /// Failures name the node and the plugin.
  void run(Operands& operands, void* stream) const;

 private:
  std::shared_ptr<const PluginUse> use_;
  Origin origin_;
  NodeView node_;
  int gpu_;
  void* state_ = nullptr;
};

/// Runs a Plugin node once on the CPU. Floats may come in any type, and are rounded to the model's.
std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs, const Bindings& sizes);

}  // namespace kiln::plugin
