// What can be told of a graph's values before it runs. Importers build shape arithmetic from ordinary nodes, and ask
// here for the result when an operator needs it.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "import/fraction.h"

namespace kiln {

/// The most elements of a tensor that are followed as formulas of the input shapes.
inline constexpr int64_t most_followed_elements = 256;
/// The most elements of each step of a constant that an operator needs while importing.
inline constexpr int64_t most_folded_elements = 1 << 20;

class Foresight {
 public:
  explicit Foresight(Graph& graph) : graph_(graph) {}

  /// The value, if it is the same for all inputs.
  std::optional<Tensor> constant(Value x);
  /// The elements, if they follow from the input shapes.
  std::optional<std::vector<Fraction>> elements(Value x);
  /// A Constant or Sizes in place of a small integer or boolean tensor that is known; otherwise `x`.
  Value settled(Value x);

  /// The elements of a small integer tensor of fixed shape as new symbols, which a run reads back. They must lie within
  /// `bounds`. `usual` is the size to tune for.
  Shape measure(Value x, Interval bounds, const Dim& usual);

 private:
  /// Ordered from the best to the worst: a node is no better than its inputs.
  enum class Prospect : uint8_t { small, large, hopeless };
  /// At most one is there.
  struct Known {
    std::optional<Tensor> constant;
    std::optional<std::vector<Fraction>> formulas;
  };

  Prospect prospect(Value x);
  const Known& known(Value x);
  Known work_out(Value x);
  std::optional<std::vector<Fraction>> follow(Value x);
  std::optional<std::vector<Fraction>> follow_movement(Value x);
  std::optional<std::vector<Fraction>> follow_map(Value x, const Expr& expr);
  std::optional<std::vector<Fraction>> follow_reduction(Value x, Reduce::Kind kind);

  Graph& graph_;
  int64_t symbols_made_ = 0;
  std::vector<Prospect> prospects_;       ///< By node.
  std::unordered_map<int, Known> known_;  ///< By node.
};

}  // namespace kiln
