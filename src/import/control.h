// Builds If and Loop nodes from functions that write their bodies. Such a function may be called several times, each
// time for the graph of the Foresight that it is given, which is the outer one where the body is inlined or unrolled.
#pragma once

#include <functional>

#include "core/error.h"
#include "import/item.h"

namespace kiln {

/// Of a loop whose body cannot be one graph for all iterations.
inline constexpr int64_t most_unrolled_iterations = 1024;

/// A failure that other sizes or values would not mend, so a body that has one is not tried in another way.
class Refusal : public Failure {
 public:
  explicit Refusal(const Failure& failure) : Failure(failure) {}
};

[[noreturn]] inline void refuse(const std::string& message) { throw Refusal(Failure(Fault::input, message)); }

/// The results of `branch(inside, true)` where the condition holds, and else those of `branch(inside, false)`.
Items choose(Foresight& outer, Value condition, const std::function<Items(Foresight& inside, bool holds)>& branch);

struct LoopStep {
  Value go_on;  ///< Null for always.
  Items carried;
  Values stacked;
};

struct LoopRecipe {
  Value limit;      ///< Null for none.
  Value condition;  ///< Null for true.
  Items carried;
  std::function<LoopStep(Foresight& inside, Value iteration, const Items& carried)> body;
  bool stacks = true;  ///< False if the body is known to stack nothing.
  /// A fixed limit up to this is unrolled. More than 1 suits only a body that always goes on.
  int64_t unroll_up_to = 1;
};

/// The carried results, then the stacked ones.
Items build_loop(Foresight& outer, const LoopRecipe& recipe);

/// What the body of `repeat` sees.
struct Iteration {
  Foresight& foresight;
  Value number;  ///< An i64 of no axes, from 0.
  Values carried;

  Graph& graph() const { return foresight.graph(); }
  /// Every value from outside the body must pass through this.
  Value outer(Value x) const { return foresight.capture(x); }
  /// x[number], of a value from inside or outside.
  Value row(Value x) const;
};

/// Runs `body` a number of times. It returns the next carried values, and then any that are to be stacked along a new
/// first axis; so does this.
Values repeat(Foresight& outer, const Dim& count, const Values& carried,
              const std::function<Values(const Iteration&)>& body, int64_t unroll_up_to = 1);

}  // namespace kiln
