#include <algorithm>

#include "optimize/rules/rules.h"
#include "optimize/rules/values.h"

namespace kiln::rules {
namespace {

constexpr size_t most_siblings = 8;
/// Each slice of the joint result then starts on a 16-byte boundary, even in FP16.
constexpr int64_t channel_multiple = 8;

/// A product with constant weights, and the Map of per-channel constants that finishes it, if one does.
struct Layer {
  Value product, result;

  int64_t axis() const { return channel_axis(product); }
  bool has_epilogue() const { return result != product; }
};

bool is_pointwise(Value x) {
  if (x.as<MatMul>() != nullptr) return product({x.input(1).shape().begin(), x.input(1).shape().end() - 2}) == 1;
  const auto* conv = x.as<Conv>();
  return conv != nullptr && conv->groups == 1 && element_count(conv->window.size) == 1;
}

std::optional<Layer> layer_of(Value x, const Usage& usage) {
  if (!x || channel_axis(x) < 0 || !is_pointwise(x) || !known(x.input(1))) return {};
  Layer layer{x, x};
  if (!x.dim(layer.axis()).multiple_of(channel_multiple)) return {};
  const std::vector<Value>& users = usage.former_users(x);
  if (users.size() == 1 && users[0] && users[0].as<Map>() != nullptr) {
    layer.result = users[0];
    for (const Value input : layer.result.node().inputs) {
      if (input != x && (input.constant() == nullptr || !varies_only_along(input, layer.axis()))) return {};
    }
  }
  // A slice would have to be copied to where an output or a part of a Concat belongs.
  const auto wants_a_place = [](Value user) { return !user || user.as<Concat>() != nullptr; };
  if (layer.result.shape() != x.shape() || std::ranges::any_of(usage.former_users(layer.result), wants_a_place))
    return {};
  return layer;
}

size_t slot_of_product(const Layer& layer) {
  return std::ranges::find(layer.result.node().inputs, layer.product) - layer.result.node().inputs.begin();
}

bool alike(const Layer& a, const Layer& b) {
  if (a.product.node().op != b.product.node().op || a.product.input(0) != b.product.input(0)) return false;
  if (a.result.node().op != b.result.node().op) return false;
  return !a.has_epilogue() ||
         (slot_of_product(a) == slot_of_product(b) && a.result.node().inputs.size() == b.result.node().inputs.size());
}

Value copy_into(Graph& graph, Value x) {
  return graph.add(x.node().op,
                   x.constant() != nullptr ? std::vector<Value>{} : std::vector{copy_into(graph, x.input(0))});
}

/// Every sibling builds the same nodes, which the next pass finds to be duplicates before it folds the constants.
Value joint_layer(const std::vector<Layer>& layers, Value input) {
  Graph& graph = input.graph();
  const Layer& first = layers[0];
  std::vector<Value> weights;
  for (const Layer& layer : layers) weights.push_back(copy_into(graph, layer.product.input(1)));
  const int64_t filter_axis = first.product.as<Conv>() != nullptr ? 0 : first.axis();
  const Value joint = graph.add(first.product.node().op, {input, concat(weights, filter_axis)});
  if (!first.has_epilogue()) return joint;

  std::vector<Value> operands(first.result.node().inputs.size(), joint);
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    if (slot == slot_of_product(first)) continue;
    std::vector<Value> parts;
    for (const Layer& layer : layers) {
      Shape channels(joint.rank(), 1);
      channels[first.axis()] = layer.product.dim(first.axis());
      parts.push_back(broadcast_to(copy_into(graph, layer.result.input(slot)), channels));
    }
    operands[slot] = concat(parts, first.axis());
  }
  return graph.add(first.result.node().op, operands);
}

/// x q + a, x k + b, x v + c  →  slices of x [q k v] + [a b c]
Rewrite join_products(Value x, const Usage& usage) {
  const Value former = usage.former();
  if (x.node().op != former.node().op) return {};
  // An epilogue has one operand that is not constant.
  size_t slot = 0;
  const bool is_map = x.as<Map>() != nullptr;
  while (is_map && slot + 1 < x.node().inputs.size() && former.input(slot).constant() != nullptr) ++slot;
  const auto own = layer_of(is_map ? former.input(slot) : former, usage);
  if (!own || own->result != former) return {};

  const std::vector<Value>& users = usage.former_users(own->product.input(0));
  if (users.size() > 4 * most_siblings) return {};
  std::vector<Layer> layers;
  Dim start = 0;
  for (const Value user : users) {
    const auto layer = layer_of(user, usage);
    if (!layer || !alike(*layer, *own) || user.input(1) == user.input(0)) continue;
    if (user.id() < own->product.id()) start += user.dim(own->axis());
    layers.push_back(*layer);
  }
  if (layers.size() < 2 || layers.size() > most_siblings) return {};
  const Value input = (is_map ? x.input(slot) : x).input(0);
  return slice(joint_layer(layers, input), own->axis(), start, x.dim(own->axis()));
}

}  // namespace

Rules sibling_products() { return {{"joint product", join_products, true}}; }

}  // namespace kiln::rules
