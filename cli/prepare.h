#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "commands.h"
#include "picture.h"

namespace kiln::cli {

enum class MissingInputs : uint8_t { refused, random };

/// Sees the outputs, with the sizes that they will have, before anything slow is done.
using OutputCheck = std::function<void(const std::vector<Port>&)>;

/// The input that takes a folder, or else the first that takes images.
struct PictureInput {
  size_t index = 0;
  image::Preprocessing how;
  std::vector<Picture> first_batch;
  std::string folder;  ///< Empty if there is none.
  std::vector<std::string> files;
  std::map<std::string, std::string> drawings;  ///< Where each file is to be drawn, if at all.
};

struct Prepared {
  std::unique_ptr<runtime::Context> context;
  std::optional<PictureInput> pictures;
  bool detects = false;
  std::shared_ptr<const runtime::Engine> engine;
  /// Gives any context of the engine the same inputs. Only for a plan in hand.
  std::function<void(runtime::Context&)> set_inputs;
};

/// Loads the plan, or builds the model for the sizes of the given inputs, and sets every input.
Prepared prepare(const Options& options, MissingInputs missing, const Log& log, const OutputCheck& check_outputs = {});

/// The same for a plan in hand. Inputs that are not given are random.
Prepared prepare(PlanData plan, const Options& options, const Log& log);

struct GivenTensors {
  std::map<std::string, Tensor> tensors;
  std::vector<std::string> made_up;
  Bindings sizes;  ///< Of the open dimensions that the given ones settle.
};

/// Every input as a tensor: images are preprocessed, and what is missing is random.
GivenTensors given_tensors(const Graph& graph, const Metadata& metadata, const Options& options);

/// With the types and the order of axes that the options give the caller.
std::vector<Port> passed_ports(std::vector<Port> ports, const PlanOptions& options);

/// Fails if the options ask of a plan what only a build can do.
void refuse_build_flags(const Options& options);

}  // namespace kiln::cli
