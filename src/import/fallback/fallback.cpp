#include "import/fallback/fallback.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "graph/builder.h"
#include "graph/given_graph.h"
#include "graph/symbols.h"
#include "import/control.h"
#include "import/fallback/gather.h"
#include "import/plugins.h"
#include "plugin/instance.h"

namespace kiln {
namespace {

/// It and those whose withheld results it needs, in order.
std::vector<std::shared_ptr<const Fragment>> fragments_behind(const std::shared_ptr<const Fragment>& last) {
  std::vector<std::shared_ptr<const Fragment>> all{last};
  std::set<const Fragment*> seen;
  for (size_t i = 0; i < all.size(); ++i) {
    for (const Crossing& operand : all[i]->operands) {
      const auto& maker = operand.withheld.fragment;
      if (maker && seen.insert(maker.get()).second) all.push_back(maker);
    }
  }
  std::ranges::sort(all, {}, [](const auto& fragment) { return fragment->number; });
  return all;
}

/// Adds the tensors that it reads to `given`. Constants go into the piece instead, where the provider can pack them and
/// work out shapes from them.
Errand errand_for(Foresight& foresight, const std::shared_ptr<const Fragment>& last, Values& given) {
  Errand errand;
  for (const auto& fragment : fragments_behind(last)) {
    Errand::Part& part = errand.parts.emplace_back(Errand::Part{fragment});
    for (const Crossing& operand : fragment->operands) {
      Errand::Source& source = part.sources.emplace_back();
      if (!operand.value) continue;
      const Value value = foresight.capture(operand.value);
      source.constant = value.constant() != nullptr ? *value.constant() : foresight.constant(value);
      if (source.constant) continue;
      source.input = static_cast<int>(std::ranges::find(given, value) - given.begin());
      if (source.input == std::ssize(given)) given.push_back(value);
    }
  }
  return errand;
}

/// Of a piece that reads only constants, which then needs no cut. None if it draws numbers, or does not repeat itself.
std::vector<Tensor> constant_results(const PluginUse& use, const Origin& origin) {
  for (const std::string_view word : {"Random", "Normal", "Multinomial", "Bernoulli", "Dropout", "Sampl"}) {
    if (std::ranges::any_of(origin, [&](const auto& node) { return node->op.find(word) != std::string::npos; }))
      return {};
  }
  const Node node{.op = Plugin{std::make_shared<const PluginUse>(use)}, .origin = origin};
  std::vector<Tensor> results = plugin::evaluate(node, {}, {});
  return results == plugin::evaluate(node, {}, {}) ? results : std::vector<Tensor>();
}

}  // namespace

Fallback::Fallback(const ImportOptions& options, const Provider& provider, std::unique_ptr<Dialect> dialect)
    : provider_(provider),
      is_allowed_(options.fallback),
      definition_(is_allowed_ ? plugin::find(options.plugins, Provider::domain, provider.name) : nullptr),
      dialect_(std::move(dialect)) {}

std::string Fallback::hint() const {
  if (!is_allowed_ || is_open()) return "";
  return strf("\n  hint: what {} can run, Kiln can leave to it; {}", provider_.title, provider_.how_to_get());
}

std::vector<Crossing> Fallback::withhold(Fragment fragment) {
  fragment.number = fragments_made_++;
  const auto shared = std::make_shared<const Fragment>(std::move(fragment));
  std::vector<Crossing> outputs(shared->outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].withheld = {shared, i};
  return outputs;
}

std::vector<Crossing> Fallback::hand_over(Foresight& foresight, Fragment fragment) {
  std::vector<size_t> asked;
  for (size_t i = 0; i < fragment.outputs.size(); ++i) {
    if (!fragment.outputs[i].empty()) asked.push_back(i);
  }
  std::vector<Crossing> outputs = withhold(std::move(fragment));
  if (asked.empty()) return outputs;
  const std::shared_ptr<const Fragment> last = outputs[0].withheld.fragment;

  Values given;
  Errand errand = errand_for(foresight, last, given);
  PieceWriter writer(*dialect_);
  writer.add(errand, given);
  std::vector<std::string> names(asked.size());
  std::ranges::transform(asked, names.begin(), [&](size_t output) { return writer.output_name(*last, output); });

  PluginUse use = use_of(definition_);
  use.attributes = writer.attributes(names);
  std::vector<std::optional<Type>> types;
  try {
    types = ask_shape_rule(foresight, use, given, asked.size());
  } catch (const Failure& failure) {
    if (failure.fault() != Fault::input) throw;
    refuse(strf("{}\n  {} cannot take it either: {}", last->refusal, provider_.title, failure.what()));
  }
  std::vector<std::string> typed;
  for (size_t i = 0; i < types.size(); ++i) {
    if (const std::optional<Type>& type = types[i]) {
      use.outputs.push_back(*type);
      errand.outputs.push_back(asked[i]);
      typed.push_back(names[i]);
    }
  }
  if (errand.outputs.empty()) return outputs;
  use.attributes = writer.attributes(typed);
  if (const std::vector<Tensor> known = given.empty() ? constant_results(use, writer.origin()) : std::vector<Tensor>();
      !known.empty()) {
    for (size_t i = 0; i < known.size(); ++i) outputs[errand.outputs[i]] = {constant(foresight.graph(), known[i])};
    return outputs;
  }
  use.attributes.clear();
  const Values results = add_plugin(foresight, std::move(use), given);
  for (size_t i = 0; i < results.size(); ++i) outputs[errand.outputs[i]] = {results[i]};
  errands_.emplace(results[0].input(0).as<Plugin>()->use, std::move(errand));
  return outputs;
}

void Fallback::gather(Graph& graph) const {
  if (errands_.empty()) return;
  Graph live;
  transfer_nodes(graph, live_nodes(graph), live, [&](Node node) { return add_node(live, std::move(node)); });
  std::destroy_at(&graph);  // A graph cannot be assigned, since its nodes point back at it.
  std::construct_at(&graph);
  gather_pieces(live, errands_, *dialect_, graph);
}

}  // namespace kiln
