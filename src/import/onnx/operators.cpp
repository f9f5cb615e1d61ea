#include "import/onnx/operators.h"

#include <unordered_map>

namespace kiln::onnx {
namespace {

const std::unordered_map<std::string_view, const Operator*>& operators_by_name() {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> all;
    for (const Family family :
         {elementwise_operators(), source_operators(),   control_operators(),   container_operators(),
          recurrent_operators(),   movement_operators(), indexing_operators(),  scatter_operators(),
          selection_operators(),   running_operators(),  reduction_operators(), product_operators(),
          window_operators(),      resize_operators(),   sampling_operators(),  attention_operators(),
          quantize_operators(),    signal_operators(),   random_operators(),    stepwise_operators(),
          packing_operators(),     gguf_operators(),     ngram_operators()}) {
      for (const Operator& each : family)
        ensure(all.emplace(each.name(), &each).second, "an operator has two importers");
    }
    return all;
  }();
  return by_name;
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  const auto found = operators_by_name().find(name);
  return found == operators_by_name().end() ? nullptr : found->second;
}

Names operator_names() {
  Names names;
  for (const auto& [name, importer] : operators_by_name()) names.push_back(name);
  return names;
}

}  // namespace kiln::onnx
