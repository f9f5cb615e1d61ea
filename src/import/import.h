#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/log.h"
#include "graph/graph.h"

namespace kiln {

/// Thresholding and non-maximum suppression of a detector's boxes.
struct BoxSelection {
  double score_threshold = 0.25;
  double nms_threshold = 0.45;
  int64_t max_detections = 300;  ///< For each image.
  bool operator==(const BoxSelection&) const = default;
};

struct ImportOptions {
  /// Fixes inputs' shapes, in the model's order of axes. A named dimension that one fixes is fixed everywhere.
  std::map<std::string, Ints> shapes;
  /// Bounds of named dimensions. Others get `any_size`.
  std::map<std::string, Interval> dims;
  /// If not empty, these tensors, inner ones too, are the only outputs.
  std::vector<std::string> outputs;
  /// Inputs to turn into constants, with their values as text: "false", "0.5", "1,2,3".
  std::map<std::string, std::string> constants;
  /// To the model's questions, in the order that it asks them. See `Graph::question`.
  std::vector<Tensor> answers;
  /// The path of Darknet weights or of a TensorFlow checkpoint; may be empty.
  std::string weights;
  /// The graph is only to be described, so weights that cannot be found may be made up.
  bool only_structure = false;
  std::optional<BoxSelection> selection;
  /// What Kiln cannot run goes to the format's provider, if that is registered.
  bool fallback = true;
  /// They come before those that are registered, and those before the built-in operators.
  Plugins plugins;
  /// Inputs and outputs that the model has as i64 are passed as i32.
  bool narrow_indices = false;
};

/// A model as the user gave it.
struct ModelSource {
  Blob bytes;
  std::string name;    ///< For messages: the path, or "model in memory".
  std::string folder;  ///< Where external data lies; empty if it is not from a file.
  /// If set, told the path of each further file before it is read. It may fail.
  std::function<void(const std::string&)> on_external_file;

  /// External data by the location that the model gives, looked up before the folder. If set, what is read is added.
  std::shared_ptr<std::map<std::string, Blob>> external_data;

  static ModelSource from_file(const std::string& path);
};

/// Tells the format by content. Every failure names the model. Constants share the bytes of the source.
std::unique_ptr<Graph> import_model(const ModelSource& source, const ImportOptions& options, const Log& log);

/// "ONNX", "TensorFlow" or "Darknet".
std::string_view format_name(const ModelSource& source);

using Metadata = std::map<std::string, std::string>;

/// What a model says of itself beside its graph, as a plan keeps it: that it is a "detector", or how it takes images.
Metadata model_metadata(const ModelSource& source, const ImportOptions& options);

}  // namespace kiln
