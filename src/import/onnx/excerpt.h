// Some of an ONNX model's nodes, as a model of their own.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "import/import.h"
#include "import/onnx/proto.h"

namespace kiln::onnx {

class Excerpts {
 public:
  using Nodes = std::vector<const NodeProto*>;

  /// The source must outlive it.
  explicit Excerpts(const ModelSource& source);

  /// Every node that is connected with those so named: these first, then their neighbours, and so on.
  /// Also gives how many were named.
  std::pair<Nodes, size_t> by_distance_from(const std::vector<std::string>& names) const;
  /// All that the nodes read, and those of their results that the model uses.
  std::vector<std::string> tensors_of(const Nodes& nodes) const;

  struct Written {
    std::string model;
    std::map<std::string, Tensor> inputs;
  };
  /// `values` has all those tensors. What the nodes read from outside is an input if it `varies`, and else a constant.
  Written write(const Nodes& nodes, const std::map<std::string, Tensor>& values,
                const std::function<bool(const std::string&)>& varies) const;

 private:
  const ModelSource& source_;
  Model model_;
  Nodes order_;
  std::map<std::string_view, Nodes> touching_;  ///< The nodes that make or read each tensor.
  std::map<std::string_view, const NodeProto*> makers_;
};

}  // namespace kiln::onnx
