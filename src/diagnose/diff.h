// Why an engine's outputs differ from the model's, or from those that somebody expected. See docs/diagnosis.md.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compile/build.h"
#include "compile/int8_choices.h"
#include "import/import.h"

namespace kiln::diagnose {

using Tensors = std::map<std::string, Tensor>;

struct Suspicion {
  std::string cause;
  std::string message, remedy;
  std::string node{}, op{}, tensor{};
  Origin fused{};     ///< All the nodes of the layer.
  bool alarm = true;  ///< Otherwise it is only a note.

  Suspicion& at(const SourceNode& source);
};

/// One kernel's result. Each error is a `distance`.
struct Reading {
  std::string tensor;  ///< Empty if it is none of the user's.
  Origin origin;
  std::string kernel;
  DType dtype = DType::f32;
  Ints shape;
  double error = 0;      ///< Against the reference.
  double made = 0;       ///< Against an exact computation from the engine's own operands.
  double inherited = 0;  ///< Of that exact computation against the reference.
  double magnitude = 0;
  std::optional<double> expected;  ///< Of the expected tensor against the reference.
  bool is_output = false;
  std::string verdict;  ///< "exact", "rounding", "inherited", or a cause.

  double operand_error = 0;  ///< The worst of what it reads.
  double allowance = 0;      ///< The most that ordinary rounding makes in such a layer.
  bool chooses = false;      ///< It gives positions, as a sort does.
  bool multiplies_bytes = false;
  bool quantizes = false;  ///< It rounds floats to bytes.
};

struct Diff {
  std::vector<Suspicion> findings;  ///< The first alarm is the one to look at.
  std::vector<Reading> readings;
  std::vector<Int8Choice> int8;
  std::string device;
  bool simulated = false;  ///< A CPU has rounded as a GPU would.
  double rounding = 0, tolerance = 0, output_error = 0;

  const Suspicion* first_bad() const;
  std::string summary() const;
};

struct DiffRequest {
  ImportOptions import;
  BuildSettings settings;
  Tensors inputs;    ///< As the engine takes them.
  Tensors expected;  ///< Outputs or inner tensors, as the model has them.
};

Diff diff_model(const ModelSource& source, const DiffRequest& request, const Log& log);

/// With any question that the model asks answered from these inputs.
std::unique_ptr<Graph> import_for(const ModelSource& source, ImportOptions options, const Tensors& inputs,
                                  const Log& log);
/// From the order of axes that the options give the caller to the model's.
Tensor in_model_order(const Tensor& passed, const PlanOptions& options);

}  // namespace kiln::diagnose
