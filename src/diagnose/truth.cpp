#include "diagnose/truth.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <exception>
#include <random>

#include "compile/numerics.h"
#include "core/distance.h"
#include "optimize/lowering/layouts.h"
#include "reference/reference.h"

namespace kiln::diagnose {
namespace {

/// Values closer than this share of the largest may change places in any FP32 runtime.
constexpr double as_good_as_equal = 1e-5;

/// Ends a run of the reference early.
struct Enough : std::exception {};

template <class Change>
Tensor changed(const Tensor& tensor, Change change) {
  if (!is_floating(tensor.dtype())) return tensor;
  Tensor result(DType::f64, tensor.shape());
  copy_elements(tensor.strided(), result.strided());
  for (double& value : result.mutable_values<double>()) value = std::isfinite(value) ? change(value) : value;
  return result;
}

Tensor with_bits(const Tensor& tensor, int bits) {
  const double splitter = std::ldexp(1.0, DBL_MANT_DIG - 1 - bits) + 1;  // Veltkamp's way of rounding.
  return changed(tensor, [&](double value) {
    const volatile double scaled = splitter * value;
    return scaled - (scaled - value);
  });
}

/// How many of the places that a choice gives are contested.
int64_t contested_places(const Op& op, const Tensor& values, const Tensor& result) {
  const auto* sort = std::get_if<Sort>(&op);
  const auto* reduce = std::get_if<Reduce>(&op);
  const size_t axis = sort != nullptr ? values.shape().size() - 1 : reduce->axes[0];
  const double sign = (sort != nullptr ? sort->descending : reduce->kind == Reduce::Kind::arg_max) ? -1 : 1;
  const int64_t length = values.shape()[axis];
  const int64_t inner = dense_strides(values.shape())[axis];
  const int64_t looked_at = std::min(result.shape()[axis] + 1, length);
  const double gap = is_floating(values.dtype()) ? as_good_as_equal * largest_magnitude(values) : 0;
  int64_t count = 0;
  std::vector<double> lane(length);
  for (int64_t line = 0; length > 0 && line < values.count() / length; ++line) {
    for (int64_t i = 0; i < length; ++i) {
      const double value = values.real_at((line / inner * length + i) * inner + line % inner);
      lane[i] = std::isnan(value) ? INFINITY : sign * value;
    }
    std::partial_sort(lane.begin(), lane.begin() + looked_at, lane.end());
    for (int64_t i = 1; i < looked_at; ++i) count += lane[i] == lane[i - 1] || lane[i] - lane[i - 1] <= gap ? 2 : 0;
  }
  return count;
}

bool is_random(const Node& node) {
  const auto is_seed = [](const Node* each) { return std::holds_alternative<Seed>(each->op); };
  return is_seed(&node) || std::ranges::any_of(bodies_of(node.op), [&](const Graph* body) {
           return std::ranges::any_of(all_nodes(*body), is_seed);
         });
}

void note_oddities(const Node& node, const Tensor& result, double magnitude, Truth& truth) {
  if (!is_floating(result.dtype()) || !truth.first_nan.empty()) return;
  const bool too_large = node.type.dtype != DType::f64 && magnitude > FLT_MAX;
  if (!too_large && is_finite(result)) return;
  if (truth.first_infinity.empty()) truth.first_infinity = node.origin;
  const Tensor values = result.converted(DType::f64);
  if (std::ranges::any_of(values.values<double>(), [](double x) { return std::isnan(x); }))
    truth.first_nan = node.origin;
}

}  // namespace

Tensor shaken(const Tensor& tensor, double share, uint64_t seed) {
  std::minstd_rand source(static_cast<uint32_t>(seed + 1));
  return changed(tensor,
                 [&](double value) { return value * (1 + share * (static_cast<double>(source()) * 0x1p-30 - 1)); });
}

std::vector<bool> descendants(const Graph& graph, const std::function<bool(const Node&)>& is_source) {
  std::vector<bool> found;
  for (const Node& node : graph.nodes()) {
    found.push_back(is_source(node) || std::ranges::any_of(node.inputs, [&](Value x) { return found[x.id()]; }));
  }
  return found;
}

const Node* node_named(const Graph& graph, const std::string& tensor) {
  const auto output = std::ranges::find(graph.outputs, tensor, &Output::name);
  if (output != graph.outputs.end()) return &output->value.node();
  const auto found =
      std::ranges::find_if(graph.nodes(), [&](const Node& node) { return std::ranges::count(node.names, tensor) > 0; });
  return found != graph.nodes().end() ? &*found : nullptr;
}

bool chooses(const Op& op) {
  const auto* reduce = std::get_if<Reduce>(&op);
  return std::holds_alternative<Sort>(op) || (reduce != nullptr && reduce->kind >= Reduce::Kind::arg_max);
}

Truth find_truth(const Graph& graph, const Tensors& inputs, const std::set<std::string>& wanted,
                 const Meddling& meddling, const std::string& last) {
  const std::vector<bool> random = descendants(graph, is_random);
  Truth truth;
  const auto keep = [&](const std::string& name, const Tensor& value) {
    if (truth.tensors.emplace(name, value).second) truth.order.push_back(name);
  };
  const auto intercept = [&](const Node& node, std::vector<Tensor> operands, const reference::Evaluation& evaluate) {
    const bool coarse = meddling.product_bits > 0 && lowering::is_product(node.op);
    for (Tensor& operand : operands) operand = coarse ? with_bits(operand, meddling.product_bits) : operand;
    Tensor result = evaluate(operands);
    if (coarse) result = with_bits(result, meddling.product_bits);
    if (meddling.noise > 0) result = shaken(result, meddling.noise, node.id);

    const double magnitude = is_floating(result.dtype()) ? largest_magnitude(result) : 0;
    if (!node.origin.empty()) truth.magnitudes[node.origin.back()->position] = magnitude;
    note_oddities(node, result, magnitude, truth);
    if (node.graph != &graph || random[node.id]) return result;
    if (const int64_t count = chooses(node.op) ? contested_places(node.op, operands[0], result) : 0) {
      truth.ties.push_back({node.id, count});
    }
    std::optional<Tensor> stored;
    for (const std::string& name : node.names) {
      if (!wanted.contains(name)) continue;
      if (!stored) stored = result.converted(computed_as(node.type.dtype));
      keep(name, *stored);
      if (name == last) throw Enough();
    }
    return result;
  };
  try {
    const std::vector<Tensor> outputs = reference::run(graph, inputs, intercept);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!random[graph.outputs[i].value.id()]) keep(graph.outputs[i].name, outputs[i]);
    }
  } catch (const Enough&) {
    return truth;
  }
  return truth;
}

std::shared_ptr<const SourceNode> most_sensitive(const Graph& graph, const Tensors& inputs, const Origin& suspects) {
  constexpr double share = 0x1p-24;
  std::shared_ptr<const SourceNode> worst = suspects.at(0);
  double greatest = 0;
  const auto intercept = [&](const Node& node, std::vector<Tensor> operands, const reference::Evaluation& evaluate) {
    if (node.origin.empty()) return evaluate(operands);
    const int64_t position = node.origin[0]->position;
    if (node.graph == &graph && position > suspects.back()->position) throw Enough();
    Tensor result = evaluate(operands);
    if (std::ranges::count(suspects, position, &SourceNode::position) == 0) return result;
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = shaken(operands[i], share, i);
    const double factor = distance(evaluate(operands), result) / share;
    if (factor > greatest) {
      worst = node.origin[0];
      greatest = factor;
    }
    return result;
  };
  try {
    reference::run(graph, inputs, intercept);
  } catch (const Enough&) {
    return worst;
  }
  return worst;
}

}  // namespace kiln::diagnose
