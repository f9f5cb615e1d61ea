#pragma once

#include <string>
#include <vector>

#include "import/import.h"

namespace kiln::testing {

/// Encodes a small ONNX model. Each node is named after its one output.
class ModelWriter {
 public:
  using Names = std::vector<std::string>;
  /// "axis" and "to" are single integers; the others are lists.
  using Attributes = std::vector<std::pair<std::string, Ints>>;

  /// Each axis is a number, a name, or "" for an open one without a name. The type is f32, i64 or bool.
  ModelWriter& input(const std::string& name, const Names& axes, DType dtype = DType::f32);
  ModelWriter& weight(const std::string& name, const Tensor& value);
  ModelWriter& integers(const std::string& name, const Ints& values);
  ModelWriter& node(const std::string& output, const std::string& op, const Names& inputs,
                    const Attributes& attributes = {});
  ModelWriter& output(const std::string& name);

  std::string bytes() const;
  std::unique_ptr<Graph> import(const ImportOptions& options = {}) const;

 private:
  std::string graph_;
};

std::unique_ptr<Graph> import_bytes(std::string_view bytes, const ImportOptions& options = {});

}  // namespace kiln::testing
