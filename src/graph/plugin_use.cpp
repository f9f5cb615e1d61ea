#include "graph/plugin_use.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/error.h"

namespace kiln {

PluginAttribute PluginAttribute::of_text(std::string name, Blob bytes) {
  const auto length = static_cast<int64_t>(bytes.size);
  return {std::move(name), Kind::text, Tensor(DType::u8, {length}, std::move(bytes))};
}

PluginAttribute PluginAttribute::of_texts(std::string name, const std::vector<std::string_view>& texts) {
  std::string all;
  for (const std::string_view text : texts) all.append(text).push_back('\0');
  PluginAttribute attribute = of_text(std::move(name), Blob::copy_of(all));
  attribute.kind = Kind::texts;
  return attribute;
}

Shape PluginUse::dims() const {
  Shape all{scratch_bytes};
  for (const Type& type : outputs) all.insert(all.end(), type.shape.begin(), type.shape.end());
  for (const Shape* more : {&usual, &grid, &block, &sizes}) all.insert(all.end(), more->begin(), more->end());
  return all;
}

std::string PluginUse::text() const {
  const auto show = [](const PluginAttribute& attribute) {
    constexpr int64_t most_shown = 8;
    const Tensor& value = attribute.value;
    if (attribute.kind != PluginAttribute::Kind::numbers || value.count() > most_shown) {
      return strf(" {}={}", attribute.name, value.type().text());
    }
    std::vector<double> numbers(value.count());
    for (int64_t i = 0; i < value.count(); ++i) numbers[i] = value.real_at(i);
    return strf(" {}={}", attribute.name, join(numbers, ","));
  };
  return strf("{}{}{}{} -> {}", title(), join(attributes, "", show),
              gaps.empty() ? "" : strf(" without {}", join(gaps, ",")),
              source.empty() ? "" : " " + digest(entry + source),
              join(outputs, ", ", [](const Type& type) { return type.text(); }));
}

Type Plugin::infer(Inference& in) const {
  if (use == nullptr || use->name.empty() || use->outputs.empty()) fail("a plugin needs a name and an output");
  const Ints& gaps = use->gaps;
  if (std::ranges::adjacent_find(gaps, std::greater_equal<>()) != gaps.end() ||
      (!gaps.empty() && (gaps[0] < 0 || std::cmp_greater_equal(gaps.back(), in.count() + gaps.size())))) {
    fail("a plugin's missing inputs must lie among its inputs");
  }
  size_t measured = 0;
  for (const Type& type : use->outputs) {
    if (type.shape.size() > most_axes) fail("an output has {} axes, and at most {} can be", type.rank(), most_axes);
    for (const Dim& size : type.shape) {
      if (size == PluginUse::from_data) {
        ++measured;
      } else {
        in.at_most(0, size, "a size cannot be negative");
      }
    }
  }
  if (measured != use->usual.size() || (measured > 0 && use->in_stage)) {
    fail("each size from data needs a usual size, and the host");
  }
  in.at_most(0, use->scratch_bytes, "the size of the scratch memory cannot be negative");
  if (!use->source.empty() &&
      (!use->in_stage || use->grid.size() != 3 || use->block.size() != 3 || use->reals.dtype() != DType::f32 ||
       use->shared_bytes < 0 || use->shared_bytes > INT32_MAX)) {
    fail("a kernel needs a launch of three axes");
  }
  return {DType::boolean, {0}};
}

const PluginUse* plugin_of(const Op& op) {
  const auto* plugin = std::get_if<Plugin>(&op);
  return plugin != nullptr ? plugin->use.get() : nullptr;
}

bool needs_host(const Node& node) {
  const PluginUse* use = plugin_of(std::holds_alternative<Result>(node.op) ? node.inputs[0].node().op : node.op);
  return is_control(node.op) && (use == nullptr || !use->in_stage);
}

std::vector<const Node*> plugin_nodes(const Graph& graph) {
  std::vector<const Node*> found;
  for (const Node& node : graph.nodes()) {
    if (plugin_of(node.op) != nullptr) found.push_back(&node);
    for (const Graph* body : bodies_of(node.op)) std::ranges::copy(plugin_nodes(*body), std::back_inserter(found));
  }
  return found;
}

}  // namespace kiln
