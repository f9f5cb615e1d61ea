// What can be told of a graph's values before it runs, and the two ways to learn the rest: a run measures what is only
// a size, and the import stops to ask for what decides ranks or axes. Importers build shape arithmetic from ordinary
// nodes, and come here for the result when an operator needs it.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "import/fraction.h"

namespace kiln {

/// The most elements of a tensor that are followed as formulas of the input shapes.
inline constexpr int64_t most_followed_elements = 256;
/// The most elements of each step of a constant that an operator needs while importing.
inline constexpr int64_t most_folded_elements = 1 << 20;

inline bool is_followed(Value x) {
  return is_static(x.shape()) && product(x.shape()).value() <= most_followed_elements;
}

/// The bounds of a measured size, and of a measured number of either sign.
inline constexpr Interval any_count{0, INT32_MAX};
inline constexpr Interval any_amount{-INT32_MAX, INT32_MAX};

/// Ends the import at a question that has no answer yet.
struct Unanswered : std::exception {
  Unanswered(Value needed, std::string reason) : value(needed), why(std::move(reason)) {}
  Value value;  ///< In the model's own graph.
  std::string why;
};

/// A body cannot be one graph for all its runs, so its If must be inlined or its Loop unrolled.
struct Undecided : std::exception {
  explicit Undecided(std::string reason) : why(std::move(reason)) {}
  std::string why;
};

/// The sizes of a tensor, as far as they are known.
using Outline = std::vector<std::optional<Dim>>;

class Foresight {
 public:
  /// For a model's own graph, once that has its inputs.
  explicit Foresight(Graph& graph, std::vector<Tensor> answers = {});
  /// For the body of a node that is about to join the graph of `outer`.
  Foresight(Graph& body, Foresight& outer);

  Graph& graph() const { return graph_; }
  bool in_body() const { return outer_ != nullptr; }

  /// The value, if it is the same for all inputs.
  std::optional<Tensor> constant(Value x);
  /// The elements, if they follow from the input shapes.
  std::optional<std::vector<Fraction>> elements(Value x);
  /// Those elements of an integer tensor of fixed shape that are known.
  Outline partly(Value x);
  /// A Constant or Sizes in place of a small integer or boolean tensor that is known; otherwise `x`.
  Value settled(Value x);

  /// The elements of a small integer tensor of fixed shape. Those that are not known yet become new symbols, which a
  /// run reads back. They must lie within `bounds`. `usual` is the size to tune for.
  Shape measure(Value x, Interval bounds, const Dim& usual);
  Shape measure(Value x, const std::vector<Interval>& bounds, const Shape& usual);
  /// As `measure`, for lengths that add up to `total`.
  Shape measure_parts(Value lengths, const Dim& total);
  /// A symbol that nothing binds yet.
  Dim new_symbol(Interval bounds);
  /// Whether the size has a symbol that was made after this graph was begun, and so means nothing outside it.
  bool owns(const Dim& size) const;

  /// The value as a constant: if need be the answer to a question, in which `what` names it. Throws `Unanswered`, or
  /// `Undecided` if it may differ between the runs of a body.
  Tensor ask(Value x, std::string_view what);
  Ints ask_integers(Value x, std::string_view what);
  Ints ask(const Shape& sizes, std::string_view what);
  /// The same tensor, with its open sizes asked for.
  Value fixed(Value x, std::string_view what);

  /// A value of this graph or of any around it, as one of this graph. Constants and sizes are made again, so that they
  /// stay known; anything else arrives through an Input.
  Value capture(Value x);
  /// The Input through which a value of the next graph out arrives.
  Value input_for(Value outer);
  /// What arrives through this Input; null if it is no capture.
  Value original(Value input) const;
  /// For each carried tensor, the sizes that a Loop of this name kept when it was last imported.
  std::vector<Outline>& memory_of_loop(const std::string& name) { return model_->loops[name]; }

 private:
  /// Ordered from the best to the worst: a node is no better than its inputs. Only the last depends on data.
  enum class Prospect : uint8_t { small, large, vast, hopeless };
  /// At most one is there.
  struct Known {
    std::optional<Tensor> constant;
    std::optional<std::vector<Fraction>> formulas;
  };
  struct Element {
    Value tensor;
    int64_t index = 0;
  };
  /// What the graphs of one model share.
  struct Shared {
    std::vector<Tensor> answers;
    size_t answers_used = 0;
    std::map<std::string, int64_t> symbols;  ///< Each with its place in the order of making; the inputs' have 0.
    int64_t symbols_made = 0;
    std::map<std::string, std::vector<Outline>> loops;
  };

  Prospect prospect(Value x);
  const Known& known(Value x);
  Known work_out(Value x);
  std::optional<std::vector<Fraction>> follow(Value x);
  std::optional<std::vector<Fraction>> follow_movement(Value x);
  std::optional<std::vector<Fraction>> follow_map(Value x, const Expr& expr);
  std::optional<std::vector<Fraction>> follow_reduction(Value x, Reduce::Kind kind);
  /// For each element of a movement, its place among all those of the inputs, counted from 1.
  std::optional<Tensor> moved_positions(Value x);

  /// The earliest element that this one is a copy of.
  Element source_of(Element element);
  std::optional<Dim> size_at(Element source, int depth = 0);
  /// One element of a Map, where others may be unknown.
  std::optional<Dim> mapped_size(Element element, int depth);
  /// Values that are computed in the same way from the same tensors get the same number.
  int number_of(Value x, int depth = 0);
  void learn(Value x, Known value);
  void learn_if_complete(Value x);
  Tensor answer(Value x, const std::string& why);
  /// The same value in the next graph out, if it can be computed there.
  Value hoisted(Value x);

  Graph& graph_;
  Foresight* outer_ = nullptr;
  std::shared_ptr<Shared> model_;
  int64_t symbols_before_ = 0;
  // By node.
  std::vector<Prospect> prospects_;
  std::unordered_map<int, Known> known_;
  std::unordered_set<int> learnt_;
  std::unordered_map<int, int> numbers_;
  std::unordered_map<int, Value> originals_;
  // By node of the next graph out.
  std::unordered_map<int, Value> remade_, inputs_;
  // By what `number_of` gives.
  std::unordered_map<std::string, int> recipes_;
  std::map<std::pair<int, int64_t>, Dim> measured_;
  std::unordered_map<int, Tensor> answered_;
};

}  // namespace kiln
