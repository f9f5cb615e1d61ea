// What a Plugin node holds.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace kiln {

struct PluginAttribute {
  /// As `kiln_attribute_kind`.
  enum class Kind : uint8_t { numbers, text, texts, tensor };
  std::string name;
  Kind kind = Kind::numbers;
  Tensor value;

  /// Shares the bytes.
  static PluginAttribute of_text(std::string name, Blob bytes);
  static PluginAttribute of_texts(std::string name, const std::vector<std::string_view>& texts);
  static void fields(auto& attribute, auto&& visit) {
    visit("name", attribute.name), visit("kind", attribute.kind), visit("value", attribute.value);
  }
};

/// A plugin's name and attributes, and what its shape rule said: a plan never asks again.
struct PluginUse {
  /// In `outputs`, a size that depends on data. The output's Result measures it.
  static constexpr int64_t from_data = -1;

  std::string domain, name;
  int64_t version = 0, opset = 0;
  std::vector<PluginAttribute> attributes;
  Ints gaps;  ///< The places of the optional inputs that are left out, ascending.
  std::vector<Type> outputs;
  Shape usual;  ///< The size to tune for, for each that depends on data.
  Dim scratch_bytes;
  bool on_gpu = false;  ///< Otherwise an engine on a GPU copies its tensors to the host and back.
  /// It is a group among the others, and part of their CUDA graph. Otherwise the host calls it between two stages.
  bool in_stage = false;
  bool takes_half = false;  ///< Within a stage, its FP32 tensors may all be stored in FP16.

  // CUDA source, if it has any.
  std::string source, entry;
  Shape grid, block, sizes;
  int64_t shared_bytes = 0;
  Tensor reals;

  /// What it was imported with. A plan does not store it.
  std::shared_ptr<const PluginDefinition> definition;

  /// "domain.name", or without a domain "name".
  std::string title() const { return domain.empty() ? name : domain + "." + name; }
  /// Every size in it.
  Shape dims() const;
  /// Without the elements of large attributes, and with a digest for the source.
  std::string text() const;
  static void fields(auto& use, auto&& visit) {
    visit("domain", use.domain), visit("name", use.name), visit("version", use.version), visit("opset", use.opset);
    visit("attributes", use.attributes), visit("gaps", use.gaps), visit("outputs", use.outputs);
    visit("usual", use.usual), visit("scratch_bytes", use.scratch_bytes);
    visit("on_gpu", use.on_gpu), visit("in_stage", use.in_stage), visit("takes_half", use.takes_half);
    visit("source", use.source), visit("entry", use.entry), visit("grid", use.grid), visit("block", use.block);
    visit("sizes", use.sizes), visit("shared_bytes", use.shared_bytes), visit("reals", use.reals);
  }
};

/// Null unless the operator is a Plugin.
const PluginUse* plugin_of(const Op& op);
/// Whether it is control, other than a Plugin within a stage or a Result of one.
bool needs_host(const Node& node);
/// The Plugin nodes of a graph and of its bodies, in order.
std::vector<const Node*> plugin_nodes(const Graph& graph);

}  // namespace kiln
