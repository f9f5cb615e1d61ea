#include "import/model_writer.h"

#include <cctype>
#include <protozero/pbf_writer.hpp>

namespace kiln::testing {
namespace {

using Writer = protozero::pbf_writer;

int element_type(DType dtype) {
  if (dtype == DType::f32) return 1;
  return dtype == DType::i64 ? 7 : 9;
}

}  // namespace

ModelWriter& ModelWriter::input(const std::string& name, const Names& axes, DType dtype) {
  std::string shape;
  for (const std::string& axis : axes) {
    std::string dim;
    std::isdigit(axis[0]) != 0 ? Writer(dim).add_int64(1, std::stoll(axis)) : Writer(dim).add_string(2, axis);
    Writer(shape).add_message(1, dim);
  }
  Writer graph(graph_);
  Writer info(graph, 11);
  info.add_string(1, name);
  Writer type(info, 2);
  Writer tensor(type, 1);
  tensor.add_int32(1, element_type(dtype));
  tensor.add_message(2, shape);
  return *this;
}

ModelWriter& ModelWriter::weight(const std::string& name, const Tensor& value) {
  Writer graph(graph_);
  Writer tensor(graph, 5);
  for (const int64_t size : value.shape()) tensor.add_int64(1, size);
  tensor.add_int32(2, element_type(value.dtype()));
  tensor.add_string(8, name);
  tensor.add_bytes(9, std::string(value.bytes().view()));
  return *this;
}

ModelWriter& ModelWriter::integers(const std::string& name, const Ints& values) {
  return weight(name, Tensor::of_integers(DType::i64, {std::ssize(values)}, values));
}

ModelWriter& ModelWriter::node(const std::string& output, const std::string& op, const Names& inputs,
                               const Attributes& attributes) {
  Writer graph(graph_);
  Writer node(graph, 1);
  for (const std::string& name : inputs) node.add_string(1, name);
  node.add_string(2, output);
  node.add_string(4, op);
  for (const auto& [name, values] : attributes) {
    Writer attribute(node, 5);
    attribute.add_string(1, name);
    for (const int64_t value : values) attribute.add_int64(name == "axis" || name == "to" ? 3 : 8, value);
  }
  return *this;
}

ModelWriter& ModelWriter::output(const std::string& name) {
  Writer graph(graph_);
  Writer(graph, 12).add_string(1, name);
  return *this;
}

std::string ModelWriter::bytes() const {
  std::string bytes;
  Writer model(bytes);
  model.add_int64(1, 8);
  model.add_message(7, graph_);
  Writer(model, 8).add_int64(2, 17);
  return bytes;
}

std::unique_ptr<Graph> ModelWriter::import(const ImportOptions& options) const {
  return import_bytes(bytes(), options);
}

std::unique_ptr<Graph> import_bytes(std::string_view bytes, const ImportOptions& options) {
  return import_model({Blob::copy_of(bytes), "test.onnx"}, options, {});
}

}  // namespace kiln::testing
