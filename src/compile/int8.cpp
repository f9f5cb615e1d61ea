#include "compile/int8.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "compile/numerics.h"

namespace kiln {
namespace {

using Int8 = Numerics::Int8;

constexpr size_t most_judging_samples = 32;
/// If more of a tensor rounds to 0, a few values that are far above the rest have set its range.
constexpr double most_lost = 0.9;
/// Cutting ranges short lowers the usual error, but spoils the rare large values, which are what a detector is after.
constexpr double weight_of_peaks = 0.125;
/// Trained networks that keep their accuracy stay below this error.
constexpr double worrying_error = 0.1;
/// Smaller differences in time are the noise of measuring.
constexpr double clearly_slower = 1.05;
constexpr double clearly_slower_in_all = 1.01;
/// A smaller gain is not worth any accuracy, and may not survive a whole run.
constexpr double least_worthwhile_gain = 1.03;

std::vector<Node*> chosen_products(Graph& graph) {
  std::vector<Node*> chosen;
  for (const Node& node : graph.nodes()) {
    if (node.numerics.int8 == Int8::chosen) chosen.push_back(&graph.value(node.id).node());
  }
  return chosen;
}

void mark_products(std::span<Node* const> products, Int8 choice) {
  for (Node* product : products) product->numerics.int8 = choice;
}

int steps_of(const Node& node) { return node.numerics.least < 0 ? 127 : 255; }

/// Until nothing changes, since giving one up may give another other sources.
void drop_where(Graph& graph, Int8 reason, const std::function<bool(const std::vector<Value>& sources)>& harms) {
  for (bool changed = true; std::exchange(changed, false);) {
    for (Node* product : chosen_products(graph)) {
      if (!harms(sources_of_bytes(Value(product)))) continue;
      product->numerics.int8 = reason;
      changed = true;
    }
  }
}

/// First those whose own sources differ too much, since the others may suffer only from sharing a scale with them.
void drop_products_of_outliers(Graph& graph, const Calibrator& calibrator, const Quantization& how) {
  const auto vanishes = [&](Value source, double step) {
    return calibrator.histogram_of(source.node()).share_lost(step) > most_lost;
  };
  drop_where(graph, Int8::outliers, [&](const std::vector<Value>& sources) {
    float step = 0;
    for (const Value source : sources)
      step = std::max(step, how.limits[source.id()] / static_cast<float>(steps_of(source.node())));
    return std::ranges::any_of(sources, [&](Value source) { return vanishes(source, step); });
  });
  const std::vector<float> shared = steps_of_bytes(graph, how);
  drop_where(graph, Int8::outliers, [&](const std::vector<Value>& sources) {
    return std::ranges::any_of(sources, [&](Value source) { return vanishes(source, shared[source.id()]); });
  });
}

/// For each of the user's nodes, the time of its products with that of rounding their inputs in a layer of its own.
std::map<const SourceNode*, double> seconds_by_product(const LayerTimes& times) {
  const std::vector<Group>& groups = times.schedule.groups;
  std::map<int, double> rounding;
  std::map<int, double> readers;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (groups[i].quantizes() && std::holds_alternative<Identity>(groups[i].op))
      rounding[groups[i].output.buffer] += times.seconds[i];
    if (groups[i].multiplies_bytes()) ++readers[groups[i].operands[0].buffer];
  }
  std::map<const SourceNode*, double> seconds;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Group& group = groups[i];
    if (!std::holds_alternative<Conv>(group.op) && !std::holds_alternative<MatMul>(group.op)) continue;
    const int input = group.operands[0].buffer;
    const double share = group.multiplies_bytes() ? rounding[input] / readers[input] : 0;
    for (const auto& source : group.origin) seconds[source.get()] += times.seconds[i] + share;
  }
  return seconds;
}

double total_seconds(const LayerTimes& times) { return std::reduce(times.seconds.begin(), times.seconds.end()); }

}  // namespace

std::vector<Node*> choose_suitable_products(Graph& graph) {
  for (Node* node : all_nodes(graph)) {
    node->numerics.int8 = suitability_for_bytes(Value(node));
    if (node->graph != &graph && node->numerics.int8 == Int8::chosen) node->numerics.int8 = Int8::unsupported;
  }
  const std::vector<bool> wanted = may_be_quantized(graph);
  std::vector<Node*> nodes;
  for (const Node& node : graph.nodes()) {
    if (wanted[node.id]) nodes.push_back(&graph.value(node.id).node());
  }
  return nodes;
}

void drop_unmeasured_products(Graph& graph, const Quantization& how) {
  // Its inverse must be finite too.
  const auto has_limit = [&](Value source) { return how.limits[source.id()] > 1e-30F; };
  drop_where(graph, Int8::unmeasured, [&](const std::vector<Value>& sources) {
    return std::ranges::none_of(sources, has_limit) ||
           std::ranges::any_of(sources, [](Value source) { return !source.node().numerics.measured(); });
  });
  for (Node* product : chosen_products(graph)) {
    if (product->numerics.computes_in_fp32()) product->numerics.int8 = Int8::kept;
  }
}

void choose_limits(Graph& graph, Calibrator& calibrator, bool has_tolerance, Quantization& how, const Log& log) {
  const std::vector<bool> wanted = may_be_quantized(graph);
  const auto set_limits = [&](RangeMethod method) {
    how.limits.assign(wanted.size(), 0);
    for (const Node& node : graph.nodes()) {
      if (wanted[node.id]) how.limits[node.id] = calibrator.histogram_of(node).limit(method, steps_of(node));
    }
  };
  set_limits(RangeMethod::least_squares);
  drop_products_of_outliers(graph, calibrator, how);
  drop_unmeasured_products(graph, how);

  // A tolerance must hold for every sample, and one whose peak a method cuts off would cost all the layers.
  const size_t judged = has_tolerance ? SIZE_MAX : most_judging_samples;
  std::tuple<double, double, RangeMethod> best{INFINITY, 0, RangeMethod::min_max};
  for (int number = 0; number < range_methods && !chosen_products(graph).empty(); ++number) {
    log.progress("choosing ranges", number, range_methods);
    const auto method = static_cast<RangeMethod>(number);
    set_limits(method);
    const Calibrator::Errors errors = calibrator.errors_of(quantize(graph, how), judged);
    log.debug(strf("with ranges by {}, the outputs are off by {:.3g}, with peaks of {:.3g}", name_of(method),
                   errors.typical, errors.peaks));
    const double score = has_tolerance ? std::min(errors.worst, 1.0) : errors.typical + weight_of_peaks * errors.peaks;
    best = std::min(best, {score, errors.typical, method});
  }
  log.progress("choosing ranges", range_methods, range_methods);
  const auto [score, error, method] = best;
  set_limits(method);
  if (!std::isfinite(score)) return;
  log.info(strf("ranges by {} do best: on the samples, the outputs' relative error is {:.2g}", name_of(method), error));
  if (error > worrying_error && !has_tolerance) {
    log.warning(strf(
        "INT8 changes the outputs by {:.0f}%; give a --tolerance, so that the layers that do most harm stay in floats",
        100 * error));
  }
}

double drop_until_tolerance(Graph& graph, const Quantization& how, double tolerance, Calibrator& calibrator,
                            const Log& log) {
  std::vector<Node*> products = chosen_products(graph);
  const double aim = share_aimed_at * tolerance;
  const auto error_with = [&](std::span<Node* const> chosen, size_t most_samples) {
    mark_products(products, Int8::tolerance);
    mark_products(chosen, Int8::chosen);
    return calibrator.errors_of(quantize(graph, how), most_samples);
  };
  if (const double error = error_with(products, SIZE_MAX).worst; error <= aim) return error;

  std::map<const Node*, double> own_errors;
  for (Node* const& product : products) {
    log.progress("meeting the tolerance", own_errors.size(), products.size() + 1);
    own_errors[product] = error_with({&product, 1}, most_searched_samples).typical;
  }
  std::ranges::stable_sort(products, {}, [&](const Node* product) { return own_errors[product]; });
  size_t fitting = 0;
  for (size_t too_many = products.size(); fitting + 1 < too_many;) {
    const size_t middle = (fitting + too_many) / 2;
    (error_with(std::span(products).first(middle), SIZE_MAX).worst <= aim ? fitting : too_many) = middle;
  }
  log.progress("meeting the tolerance", 1, 1);
  return error_with(std::span(products).first(fitting), SIZE_MAX).worst;
}

void drop_slower_products(Graph& graph, const Quantization& how, const std::function<LayerTimes(const Graph&)>& time,
                          const Log& log) {
  const std::vector<Node*> products = chosen_products(graph);
  if (products.empty()) return;
  const LayerTimes in_floats = time(graph);
  const LayerTimes in_bytes = time(*quantize(graph, how));
  std::map<const SourceNode*, double> before = seconds_by_product(in_floats);
  std::map<const SourceNode*, double> after = seconds_by_product(in_bytes);
  std::vector<Node*> slower = products;
  std::erase_if(slower, [&](const Node* product) {
    return product->origin.empty() ||
           after[product->origin[0].get()] <= clearly_slower * before[product->origin[0].get()];
  });

  double least = total_seconds(in_bytes);
  log.debug(strf("the layers add up to {:.4g} ms in floats and {:.4g} ms in bytes", 1e3 * total_seconds(in_floats),
                 1e3 * least));
  // A layer of floats among those of bytes costs its neighbours time as well.
  if (!slower.empty() && slower.size() < products.size()) {
    mark_products(slower, Int8::slower);
    const double mixed = total_seconds(time(*quantize(graph, how)));
    log.debug(strf("with {} of them in floats again, they add up to {:.4g} ms", slower.size(), 1e3 * mixed));
    if (mixed * clearly_slower_in_all < least) {
      least = mixed;
    } else {
      mark_products(slower, Int8::chosen);
    }
  }
  if (total_seconds(in_floats) <= least_worthwhile_gain * least) mark_products(products, Int8::slower);
}

}  // namespace kiln
