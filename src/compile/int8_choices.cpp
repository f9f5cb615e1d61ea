#include "compile/int8_choices.h"

#include <algorithm>
#include <array>

#include "compile/numerics.h"
#include "graph/symbols.h"
#include "runtime/dim_ranges.h"

namespace kiln {
namespace {

double multiply_adds_of(const Node& product, const Bindings& sizes) {
  const Shape& weights = product.inputs[1].shape();
  const Dim terms = std::holds_alternative<MatMul>(product.op) ? weights.end()[-2]
                                                               : kiln::product({weights.begin() + 1, weights.end()});
  const Shape& places =
      std::holds_alternative<ConvTranspose>(product.op) ? product.inputs[0].shape() : product.type.shape;
  Symbols symbols;
  for (const Dim& size : {terms, kiln::product(places)}) size.collect_symbols(symbols);
  if (!std::ranges::all_of(symbols, [&](const auto& symbol) { return sizes.contains(symbol.first); })) return 0;
  return static_cast<double>(terms.evaluate(sizes)) * static_cast<double>(kiln::product(places).evaluate(sizes));
}

}  // namespace

std::vector<Int8Choice> int8_choices(const Graph& graph, const PlanOptions& options) {
  const Bindings sizes = runtime::usual_dims(runtime::dim_ranges(graph, options));
  std::vector<Int8Choice> choices;
  for (const Node* node : all_nodes(graph)) {
    const bool is_product = std::holds_alternative<Conv>(node->op) || std::holds_alternative<MatMul>(node->op);
    const bool in_bytes = is_product && are_byte_factors(node->inputs[0].dtype(), node->inputs[1].dtype());
    const Numerics::Int8 choice = node->numerics.int8;
    if (choice == Numerics::Int8::none && !in_bytes) continue;
    choices.push_back({node->origin, name_of(node->op), choice == Numerics::Int8::none ? "model" : name_of(choice),
                       in_bytes, multiply_adds_of(*node, sizes)});
  }
  return choices;
}

std::string_view name_of(Numerics::Int8 choice) {
  constexpr auto names = std::to_array<std::string_view>(
      {"none", "int8", "unsupported", "thin", "kept", "unmeasured", "outliers", "tolerance", "slower"});
  return names.at(static_cast<size_t>(choice));
}

}  // namespace kiln
