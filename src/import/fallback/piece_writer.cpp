#include "import/fallback/piece_writer.h"

#include <algorithm>

#include "core/text.h"

namespace kiln {

void PieceWriter::add(const Errand& errand, const std::vector<Value>& given) {
  for (const auto& [fragment, sources] : errand.parts) {
    if (prefixes_.contains(fragment.get())) continue;
    std::vector<std::string> operands(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      const Errand::Source& source = sources[i];
      const Withheld& withheld = fragment->operands[i].withheld;
      if (source.constant) operands[i] = constant_name(*source.constant);
      if (source.input >= 0) operands[i] = input_name(given[source.input]);
      if (withheld.fragment) operands[i] = output_name(*withheld.fragment, withheld.output);
    }
    const std::string prefix = strf("part_{}/", prefixes_.size());
    prefixes_[fragment.get()] = prefix;
    nodes_ += fragment->write(operands, prefix);
    origin_ = merged(origin_, fragment->origin);
    note_reason(*fragment);
  }
}

std::string PieceWriter::output_name(const Fragment& fragment, size_t output) const {
  return prefixes_.at(&fragment) + fragment.outputs[output];
}

std::vector<PluginAttribute> PieceWriter::attributes(const std::vector<std::string>& outputs) const {
  PluginAttribute model = PluginAttribute::of_text("model", Blob::copy_of(dialect_.model(nodes_, data_, outputs)));
  model.kind = PluginAttribute::Kind::tensor;
  return {model, PluginAttribute::of_texts("outputs", {outputs.begin(), outputs.end()}),
          PluginAttribute::of_texts("reasons", {reasons_.begin(), reasons_.end()})};
}

std::string PieceWriter::input_name(Value value) {
  const auto [entry, fresh] = names_.try_emplace(value.id(), strf("input_{}", inputs_.size()));
  if (fresh) {
    inputs_.push_back(value);
    data_ += dialect_.input(entry->second, value.type());
  }
  return entry->second;
}

std::string PieceWriter::constant_name(const Tensor& value) {
  const auto [entry, fresh] =
      constants_.try_emplace({value.bytes().data.get(), value.type().text()}, strf("constant_{}", constants_.size()));
  if (fresh) data_ += dialect_.constant(entry->second, value);
  return entry->second;
}

void PieceWriter::note_reason(const Fragment& fragment) {
  if (fragment.refusal.empty()) return;
  // A refusal's advice follows a semicolon, and is needed no more.
  const std::string reason =
      strf("{}: {}", fragment.origin.at(0)->op, fragment.refusal.substr(0, fragment.refusal.find_first_of(";\n")));
  if (std::ranges::count(reasons_, reason) == 0) reasons_.push_back(reason);
}

}  // namespace kiln
