#include "plan/rules.h"

#include <set>
#include <string>
#include <vector>

#include "core/error.h"
#include "graph/symbols.h"

namespace kiln {
namespace {

class ScopeChecker {
 public:
  void check(const Graph& graph, bool is_body) {
    const size_t outer = order_.size();
    if (!is_body) {
      for (const auto& symbol : graph.symbols()) take(symbol.first);
    }
    for (const Value input : graph.inputs()) {
      for (const Dim& size : input.shape()) {
        if (const auto name = size.symbol_name()) take(*name);
      }
    }
    // A body's inputs have their sizes before any of its nodes runs.
    expect_bound(graph.symbols());
    for (const Node& node : graph.nodes()) check(node);
    for (const Check& each : graph.checks) expect_bound(symbols_used_by(each));
    for (const Output& output : graph.outputs) expect_value(output.value);
    for (; order_.size() > outer; order_.pop_back()) visible_.erase(order_.back());
  }

 private:
  void check(const Node& node) {
    if (const auto* result = std::get_if<Result>(&node.op)) {
      for (const int64_t axis : result->measured) bind(result->type.shape[axis]);
    } else {
      for (const Value input : node.inputs) expect_value(input);
    }
    if (const auto* measure = std::get_if<Measure>(&node.op)) {
      Symbols used;
      for (const Dim& size : measure->usual) size.collect_symbols(used);
      expect_bound(used);
      for (const Dim& symbol : measure->symbols) bind(symbol);
    }
    const std::vector<const Graph*> bodies = bodies_of(node.op);
    for (const Graph* body : bodies) check(*body, true);
    if (bodies.empty()) expect_bound(symbols_used_by(node));
  }

  /// An input binds a symbol that no graph around it has. Both branches of an If may use one name for that.
  void take(const std::string& name) {
    if (visible_.contains(name)) return;
    if (measured_.contains(name)) fail("size \"{}\" is bound twice", name);
    taken_.insert(name);
    show(name);
  }

  void bind(const Dim& symbol) {
    const std::string name = *symbol.symbol_name();
    if (taken_.contains(name) || !measured_.insert(name).second) fail("size \"{}\" is bound twice", name);
    show(name);
  }

  void show(const std::string& name) {
    visible_.insert(name);
    order_.push_back(name);
  }

  void expect_bound(const Symbols& symbols) const {
    for (const auto& symbol : symbols) {
      if (!visible_.contains(symbol.first)) fail("size \"{}\" is used where nothing has bound it", symbol.first);
    }
  }

  static void expect_value(Value value) {
    if (!bodies_of(value.node().op).empty()) fail("only a Result can use an If or a Loop");
    if (value.as<Plugin>() != nullptr) fail("only a Result can use a Plugin");
  }

  std::set<std::string> visible_;
  std::vector<std::string> order_;          ///< Of the visible ones, outermost first.
  std::set<std::string> taken_, measured_;  ///< Anywhere so far: by inputs, and by other nodes.
};

}  // namespace

void check_scopes(const Graph& graph) { ScopeChecker().check(graph, false); }

}  // namespace kiln
