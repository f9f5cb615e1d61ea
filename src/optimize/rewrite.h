// The driver of rewrite rules. A pass rebuilds the graph node by node, without dead or duplicate nodes, and offers
// each new node to the rules. It carries origins, names and checks, so a rule is only an equation.
// Control nodes are copied as they are, and keep their order. What a rule builds comes after all that the offered node
// came after, so it may use any symbol of that node's ancestry.
#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "core/log.h"
#include "graph/given_graph.h"

namespace kiln {

/// What a rule may ask beyond a value's own ancestry. It decides whether a rewrite pays, never whether it is right.
class Usage {
 public:
  /// As an operand or an output, counting the nodes that the pass has yet to reach.
  virtual int uses(Value value) const = 0;
  bool used_once(Value value) const { return uses(value) == 1; }

  /// For a rule that looks ahead: the offered node as it stood in the graph before this pass.
  virtual Value former() const = 0;
  /// The users of a value of that graph, in order. An output counts as an empty Value.
  virtual const std::vector<Value>& former_users(Value value) const = 0;

 protected:
  ~Usage() = default;
};

/// An equal value of the same type, a reason to leave a match alone, or neither if nothing matched.
struct Rewrite {
  Rewrite() = default;
  Rewrite(Value value) : value(value) {}  // NOLINT(google-explicit-constructor): rules return formulas.

  Value value;
  std::string_view reason;
};

inline Rewrite decline(std::string_view reason) {
  Rewrite rewrite;
  rewrite.reason = reason;
  return rewrite;
}

/// It builds its result in the offered value's graph. Rules see the inner nodes of that result in the next pass.
struct Rule {
  std::string_view name;
  Rewrite (*apply)(Value, const Usage&);
  bool looks_ahead = false;  ///< Whether it asks for the former graph, which is otherwise freed during a pass.
};

/// Tried in order.
using Rules = std::vector<Rule>;
Rules operator+(Rules first, const Rules& second);

/// One use of a rule.
struct RewriteStep {
  size_t number = 0;  ///< From 1.
  std::string_view rule;
  Origin origin;  ///< Of the node that it replaced.
};

class Rewriter {
 public:
  /// `last`, if given, becomes each step whose number is no less than its own.
  Rewriter(GivenGraph graph, const Log& log, size_t most_steps, RewriteStep* last = nullptr);
  ~Rewriter();

  /// One pass; false if there was nothing to change.
  bool once(const Rules& rules);
  /// Passes until nothing changes.
  void repeat(const Rules& rules);
  std::unique_ptr<Graph> finish();

 private:
  class Pass;
  class Probe;

  GivenGraph graph_;
  std::unique_ptr<Probe> probe_;  ///< Of `graph_`, until a pass replaces that.
  const Log& log_;
  size_t most_steps_;
  RewriteStep* last_;
  size_t steps_ = 0;
  std::map<std::string_view, size_t> counts_;  ///< By rule.
};

}  // namespace kiln
