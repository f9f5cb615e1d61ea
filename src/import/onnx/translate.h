#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "import/import.h"
#include "import/onnx/operators.h"
#include "import/remark.h"

namespace kiln::onnx {

/// Begins what a witness is told of each question.
inline constexpr std::string_view built_on_first_run = "the model is built on its first run";

/// Makes a translation carry on past the nodes that fail or ask, and is told of them. A node in a body or a function
/// may be seen several times.
class Witness {
 public:
  virtual ~Witness() = default;
  virtual void remark(Remark remark) = 0;
  /// What takes the place of a tensor of `body` that could not be made; null if nothing can.
  virtual Value stand_in(const GraphProto& body, std::string_view name, Foresight& foresight) = 0;
  /// For a node that lacks some inputs. Throws a `Refusal` if it would have one anyway.
  virtual void probe(const Operator& importer, Surroundings& around, const std::vector<std::optional<Item>>& inputs,
                     const Attributes& attributes, size_t outputs) = 0;
};

/// Adds an ONNX model's inputs, its outputs and the nodes that they need to an empty graph; or as many as lead to its
/// next question. With a witness, it leaves out the outputs that it could not reach. Returns the importers' warnings.
std::vector<Remark> translate(const ModelSource& source, const ImportOptions& options, const Log& log, Graph& graph,
                              Witness* witness = nullptr);

}  // namespace kiln::onnx
