// What the importer of a layer sees. The meaning of each is that of AlexeyAB's Darknet.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "import/darknet/cfg.h"
#include "import/darknet/weights.h"
#include "import/formulas.h"

namespace kiln::darknet {

/// The bias of a layer, and its batch norm if it has one.
struct Affine {
  Value bias, scale, mean, variance;
};

struct Filters {
  Value weights;
  Affine affine;
};

/// Thrown where a layer needs the result of one that has failed, which has said enough.
struct AfterFailure {};

/// The layers so far. A result is [N, C, H, W], or [N, C] once it has been flattened.
struct Network {
  struct Result {
    Value value;           ///< Null if the layer failed.
    bool is_head = false;  ///< Then it is [N, boxes, 5 + classes].
  };

  Graph& graph;
  Weights& weights;
  Value input;
  std::vector<Result> results;
  std::map<int64_t, Filters> filters;  ///< Of each [convolutional], for others to share.
};

struct Layer {
  Section& section;
  Network& network;

  int64_t index() const { return std::ssize(network.results); }
  /// The index of the earlier layer that `key` refers to. A negative one counts back from this layer.
  int64_t resolve(std::string_view key, int64_t reference) const;
  /// The previous layer's result.
  Value input() const;
  /// These are [N, C, H, W].
  Value image() const;
  std::vector<Value> images(std::string_view key) const;
  Value take(const Ints& shape) const { return network.weights.take(network.graph, shape); }
};

struct LayerKind {
  std::string_view names;
  Value (*import)(const Layer& layer);
  /// Options that change nothing here, and those that Kiln refuses unless they are 0.
  std::string_view ignored, refused;
  bool is_head = false;
};

/// Null if Kiln has no such layer.
const LayerKind* layer_kind(std::string_view type);

/// Applies the layer's `activation`.
Value activated(const Layer& layer, Value x, std::string_view otherwise);

Value yolo(const Layer& layer);
Value region(const Layer& layer);

}  // namespace kiln::darknet
