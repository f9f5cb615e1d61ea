// What the reference makes of a graph.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "diagnose/diff.h"

namespace kiln::diagnose {

/// How a run of the reference departs from exact arithmetic.
struct Meddling {
  double noise = 0;      ///< Every floating result is off by up to this share.
  int product_bits = 0;  ///< If not 0, the factors and results of products keep only so many bits after the first.
};

struct Truth {
  /// A choice between values that are as good as equal.
  struct Tie {
    int node = 0;
    int64_t count = 0;
  };

  Tensors tensors;                       ///< The outputs, and those asked for; none that is random.
  std::vector<std::string> order;        ///< In which they were computed.
  std::map<int64_t, double> magnitudes;  ///< The largest that each of the user's nodes gives, by its position.
  std::vector<Tie> ties;
  Origin first_nan, first_infinity;
};

/// Ends once it has `last`, if that is not empty.
Truth find_truth(const Graph& graph, const Tensors& inputs, const std::set<std::string>& wanted,
                 const Meddling& meddling = {}, const std::string& last = "");

/// Of the user's nodes in `suspects`, the one whose result moves most when its operands are rounded.
std::shared_ptr<const SourceNode> most_sensitive(const Graph& graph, const Tensors& inputs, const Origin& suspects);

/// In f64, with each element moved by up to `share` of itself. Integers stay as they are.
Tensor shaken(const Tensor& tensor, double share, uint64_t seed);

/// For each node, whether it is or follows from one that `is_source`.
std::vector<bool> descendants(const Graph& graph, const std::function<bool(const Node&)>& is_source);
/// Null if no node has the name.
const Node* node_named(const Graph& graph, const std::string& tensor);
/// Whether the operator gives positions by comparing values.
bool chooses(const Op& op);

}  // namespace kiln::diagnose
