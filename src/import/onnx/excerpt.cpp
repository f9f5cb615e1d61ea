#include "import/onnx/excerpt.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "import/onnx/fragments.h"
#include "import/onnx/order.h"

namespace kiln::onnx {

Excerpts::Excerpts(const ModelSource& source)
    : source_(source),
      model_(read_model(source.bytes.view())),
      order_(needed_in_order(model_.graph, model_.graph.outputs)) {
  for (const NodeProto* node : order_) {
    for (const std::string_view name : node->names_read()) touching_[name].push_back(node);
    for (const std::string_view name : node->outputs) touching_[name].push_back(node), makers_[name] = node;
  }
  makers_.erase("");
}

std::pair<Excerpts::Nodes, size_t> Excerpts::by_distance_from(const std::vector<std::string>& names) const {
  Nodes found;
  for (const NodeProto* node : order_) {
    const std::string own(name_of(*node));
    const auto is_within = [&](const std::string& name) { return name == own || name.starts_with(own + "/"); };
    if (std::ranges::any_of(names, is_within)) found.push_back(node);
  }
  const size_t named = found.size();
  std::set<const NodeProto*> seen(found.begin(), found.end());
  for (size_t i = 0; i < found.size(); ++i) {
    Names tensors = found[i]->outputs;
    std::ranges::copy(found[i]->names_read(), std::back_inserter(tensors));
    for (const std::string_view name : tensors) {
      if (!makers_.contains(name)) continue;
      std::ranges::copy_if(touching_.at(name), std::back_inserter(found),
                           [&](auto* next) { return seen.insert(next).second; });
    }
  }
  return {found, named};
}

std::vector<std::string> Excerpts::tensors_of(const Nodes& nodes) const {
  std::set<std::string> names;
  for (const NodeProto* node : nodes) {
    for (const std::string_view name : node->names_read()) names.emplace(name);
    for (const std::string_view name : node->outputs) {
      if (touching_.at(name).size() > 1 || std::ranges::count(model_.graph.outputs, name) > 0) names.emplace(name);
    }
  }
  names.erase("");
  return {names.begin(), names.end()};
}

Excerpts::Written Excerpts::write(const Nodes& nodes, const std::map<std::string, Tensor>& values,
                                  const std::function<bool(const std::string&)>& varies) const {
  const std::set<const NodeProto*> chosen(nodes.begin(), nodes.end());
  const std::unique_ptr<Dialect> dialect = dialect_for(source_);
  std::string fields;
  std::set<std::string_view> read;
  for (const NodeProto* node : order_) {
    if (!chosen.contains(node)) continue;
    const Names names = node->names_read();
    read.insert(names.begin(), names.end());
    fields += node_writer(source_, *node, {})({names.begin(), names.end()}, "");
  }
  Written written;
  std::string data;
  for (const std::string& name : tensors_of(nodes)) {
    const Tensor& value = values.at(name);
    if (makers_.contains(name) && chosen.contains(makers_.at(name))) {
      if (!read.contains(name)) data += output_declaration(name, value.type());
    } else if (varies(name)) {
      data += dialect->input(name, value.type());
      written.inputs.emplace(name, value);
    } else {
      data += dialect->constant(name, value);
    }
  }
  written.model = dialect->model(fields, data, {});
  return written;
}

}  // namespace kiln::onnx
