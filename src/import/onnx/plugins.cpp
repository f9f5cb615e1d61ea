#include "import/onnx/plugins.h"

#include <string>
#include <utility>

#include "import/plugins.h"

namespace kiln::onnx {
namespace {

PluginAttribute attribute_for_plugin(Surroundings& around, const std::string& name, const Attribute& attribute) {
  const auto numbers = [&](Tensor value) {
    return PluginAttribute{name, PluginAttribute::Kind::numbers, std::move(value)};
  };
  const Ints& integers = attribute.integers;
  const std::vector<double>& reals = attribute.reals;
  switch (attribute.kind) {
    // Writers of proto3 leave a 0 out.
    case Attribute::Kind::integer:
      return numbers(Tensor::of_integers(DType::i64, {}, {integers.empty() ? 0 : integers.back()}));
    case Attribute::Kind::real: return numbers(Tensor::of_reals(DType::f64, {}, {reals.empty() ? 0 : reals.back()}));
    case Attribute::Kind::integers: return numbers(Tensor::of_integers(DType::i64, {std::ssize(integers)}, integers));
    case Attribute::Kind::reals: return numbers(Tensor::of_reals(DType::f64, {std::ssize(reals)}, reals));
    case Attribute::Kind::text: return PluginAttribute::of_text(name, Blob::copy_of(attribute.bytes));
    case Attribute::Kind::texts: return PluginAttribute::of_texts(name, attribute.texts);
    case Attribute::Kind::tensor:
    case Attribute::Kind::sparse:
      return {name, PluginAttribute::Kind::tensor,
              around.load(attribute.bytes, attribute.kind == Attribute::Kind::sparse)};
    default: refuse(strf("the attribute \"{}\" is no number, text or tensor, so a plugin cannot take it", name));
  }
}

}  // namespace

Items plugin_results(Surroundings& around, const std::shared_ptr<const PluginDefinition>& definition,
                     const Items& inputs, const Attributes& attributes, size_t output_count) {
  PluginUse use = use_of(definition);
  use.opset = around.opset();
  for (const auto& [name, attribute] : attributes) {
    use.attributes.push_back(attribute_for_plugin(around, std::string(name), *attribute));
  }
  Values values;
  for (const Item& input : inputs) values.push_back(input ? input.tensor(strf("input {}", values.size())) : Value());
  const Values results = import_plugin(around.foresight(), std::move(use), values, output_count);
  return {results.begin(), results.end()};
}

}  // namespace kiln::onnx
