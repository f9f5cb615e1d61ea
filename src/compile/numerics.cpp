#include "compile/numerics.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <queue>
#include <ranges>

#include "compile/calibrator.h"
#include "core/pattern.h"

namespace kiln {
namespace {

using Keep = Numerics::Keep;

/// Inputs that no sample stood for may go somewhat further.
constexpr float highest_in_half = largest_f16 * 7 / 8;
constexpr int most_probes = 128;
constexpr size_t most_releases = 48;

bool holds_fp32(const Node& node) { return node.type.dtype == DType::f32; }

bool only_shows_its_input(const Node& node) {
  return std::holds_alternative<Identity>(node.op) || std::holds_alternative<Reindex>(node.op) ||
         std::holds_alternative<Reshape>(node.op) || std::holds_alternative<Stretch>(node.op);
}

}  // namespace

bool only_moves_its_inputs(const Node& node) {
  return only_shows_its_input(node) || std::holds_alternative<Concat>(node.op);
}

std::vector<Node*> all_nodes(const Graph& graph) {
  std::vector<Node*> nodes;
  for (const Node& node : graph.nodes()) {
    for (const Graph* body : bodies_of(node.op)) std::ranges::copy(all_nodes(*body), std::back_inserter(nodes));
    nodes.push_back(&graph.value(node.id).node());
  }
  return nodes;
}

void spread_keeping(const std::vector<Node*>& nodes) {
  const auto keep_as_operand = [](Value value) {
    Numerics& numerics = value.node().numerics;
    if (holds_fp32(value.node()) && numerics.keep == Keep::none) numerics.keep = Keep::operand;
  };
  for (Node* node : nodes) {
    if (node->numerics.keep == Keep::operand) node->numerics.keep = Keep::none;
  }
  for (const Node* node : nodes | std::views::reverse) {
    if (node->numerics.computes_in_fp32() || (node->numerics.keep == Keep::operand && only_moves_its_inputs(*node))) {
      std::ranges::for_each(node->inputs, keep_as_operand);
    }
  }
  for (Node* node : nodes) {
    if (only_shows_its_input(*node) && node->inputs[0].node().numerics.keep != Keep::none) keep_as_operand(Value(node));
  }
}

std::vector<std::string> pin_nodes(Graph& graph, const std::vector<std::string>& patterns) {
  if (patterns.empty()) return {};
  const std::vector<Node*> nodes = all_nodes(graph);
  std::vector<std::string> unmatched;
  for (const std::string& pattern : patterns) {
    const auto named = [&](const std::string& name) { return matches_pattern(pattern, name); };
    bool found = false;
    for (Node* node : nodes) {
      if (std::ranges::none_of(node->origin, named, &SourceNode::name) && std::ranges::none_of(node->names, named))
        continue;
      node->numerics.keep = Keep::pinned;
      found = true;
    }
    if (!found) unmatched.push_back(pattern);
  }
  spread_keeping(nodes);
  return unmatched;
}

void keep_outside_half_range(Graph& graph) {
  const std::vector<Node*> nodes = all_nodes(graph);
  for (Node* node : nodes) {
    Numerics& numerics = node->numerics;
    if (!holds_fp32(*node) || !numerics.measured() || numerics.computes_in_fp32() || only_shows_its_input(*node))
      continue;
    if (numerics.magnitude() > highest_in_half) numerics.keep = Keep::overflow;
    if (numerics.magnitude() > 0 && numerics.magnitude() < least_normal_f16) numerics.keep = Keep::underflow;
  }
  spread_keeping(nodes);
}

/// Errors add roughly as squares. So it splits the run of nodes that errs most by itself, until that is two nodes or
/// the probes are spent, and then keeps it in FP32. At last it lets go of each node that turns out not to be needed.
double keep_until_tolerance(const std::shared_ptr<Graph>& graph, double tolerance, Calibrator& calibrator,
                            const Log& log) {
  struct Run {
    double error = 0;
    size_t first = 0, end = 0;
    auto operator<=>(const Run&) const = default;
  };
  const std::vector<Node*> nodes = all_nodes(*graph);
  std::vector<Node*> open;
  std::ranges::copy_if(nodes, std::back_inserter(open), [](const Node* node) {
    return !node->numerics.computes_in_fp32() && !node->inputs.empty() && !only_shows_its_input(*node) &&
           !is_control(node->op);
  });
  std::vector<Keep> before(open.size());
  std::ranges::transform(open, before.begin(), [](const Node* node) { return node->numerics.keep; });
  std::vector<bool> kept(open.size());
  const auto error_keeping = [&](const auto& keeps, size_t most_samples) {
    for (size_t i = 0; i < open.size(); ++i) open[i]->numerics.keep = keeps(i) ? Keep::tolerance : before[i];
    spread_keeping(nodes);
    return calibrator.errors_of(graph, most_samples).worst;
  };
  const auto error_now = [&] { return error_keeping([&](size_t i) { return kept[i]; }, SIZE_MAX); };
  int probes = 0;
  const auto probed = [&](size_t first, size_t end) {
    log.progress("meeting the tolerance", std::min(++probes, most_probes), most_probes);
    return Run{error_keeping([&](size_t i) { return i < first || i >= end; }, most_searched_samples), first, end};
  };

  const double aim = share_aimed_at * tolerance;
  double error = error_now();
  std::priority_queue<Run> runs;
  runs.push({error, 0, open.size()});
  while (!(error <= aim) && !runs.empty()) {
    const auto [own_error, first, end] = runs.top();
    runs.pop();
    if (end - first > 2 && probes < most_probes) {
      // A tensor stays narrow only between two nodes that both are, so the halves share one.
      const size_t middle = (first + end) / 2;
      runs.push(probed(first, middle + 1));
      runs.push(probed(middle, end));
      continue;
    }
    std::fill(kept.begin() + static_cast<int64_t>(first), kept.begin() + static_cast<int64_t>(end), true);
    error = error_now();
  }
  for (size_t i = 0, tries = 0; i < kept.size() && tries < most_releases && error <= aim; ++i) {
    if (!kept[i]) continue;
    ++tries;
    kept[i] = false;
    kept[i] = !(error_now() <= aim);
  }
  error = error_now();
  log.progress("meeting the tolerance", most_probes, most_probes);
  if (!(error <= tolerance)) {
    fail("even with every node in FP32 the outputs are off by {:.2g}, so --tolerance {} cannot be met; raise it", error,
         tolerance);
  }
  return error;
}

void report_kept_nodes(const Graph& graph, const Log& log) {
  const std::vector<Node*> nodes = all_nodes(graph);
  for (const Keep keep : {Keep::overflow, Keep::underflow, Keep::tolerance}) {
    const auto has_reason = [&](const Node* node) { return node->numerics.keep == keep; };
    const auto first = std::ranges::find_if(nodes, has_reason);
    if (first == nodes.end()) continue;
    log.info(strf("keeping {} in FP32 for {}, from {} on; `kiln inspect` lists them",
                  std::ranges::count_if(nodes, has_reason), name_of(keep), describe((*first)->origin)));
  }
}

std::string_view name_of(Numerics::Keep keep) {
  constexpr auto names =
      std::to_array<std::string_view>({"none", "operand", "overflow", "underflow", "tolerance", "pinned"});
  return names.at(static_cast<size_t>(keep));
}

}  // namespace kiln
