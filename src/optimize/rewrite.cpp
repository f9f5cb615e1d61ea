#include "optimize/rewrite.h"

#include <algorithm>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "graph/symbols.h"

namespace kiln {
namespace {

/// Real models settle in a few. The graph is right after any pass.
constexpr int most_passes = 32;
/// Keeps the collapse of a long chain linear.
constexpr size_t longest_origin = 128;

/// Equal nodes have equal hashes.
class NodeHash {
 public:
  NodeHash(const Op& op, const std::vector<Value>& inputs) : value_(op.index()) {
    for (const Value input : inputs) add(input.id());
    std::visit([&]<class T>(const T& each) { T::fields(each, [&](auto /*name*/, const auto& field) { add(field); }); },
               op);
  }
  size_t value() const { return value_; }

 private:
  template <class T>
    requires std::is_scalar_v<T>
  void add(T number) {
    value_ = value_ * 0x100000001b3 + std::hash<T>()(number);
  }
  template <class T>
  void add(const std::vector<T>& items) {
    for (const T& item : items) add(item);
  }
  void add(std::string_view text) { add(std::hash<std::string_view>()(text)); }
  void add(const Dim& size) { add(size.constant_term()), add(size.known_factor()); }
  void add(const Body& body) { add(body.graph.get()); }
  void add(const Type& type) { add(type.shape); }
  void add(const Expr& expr) { add(expr.steps()); }
  void add(const Expr::Step& step) { add(step.fn), add(step.real), add(step.integer); }
  /// Only the ends, so that weights can stay on disk.
  void add(const Tensor& tensor) {
    const std::string_view bytes = tensor.bytes().view();
    const size_t end = std::min<size_t>(bytes.size(), 512);
    add(tensor.shape()), add(bytes.substr(0, end)), add(bytes.substr(bytes.size() - end));
  }

  size_t value_;
};

void add_origin(Origin& to, const Origin& more) {
  if (to.size() == longest_origin && (more.empty() || more[0]->position >= to.back()->position)) return;
  to = to.empty() ? more : merged(to, more);
  if (to.size() > longest_origin) to.resize(longest_origin);
}

void add_names(Value to, const std::vector<std::string>& names) {
  to.node().names.insert(to.node().names.end(), names.begin(), names.end());
}

}  // namespace

class Rewriter::Pass final : public Usage {
 public:
  Pass(Rewriter& rewriter, const Rules& rules) : rewriter_(rewriter), rules_(rules), former_(*rewriter.graph_) {}

  std::unique_ptr<Graph> run() {
    const std::vector<bool> live = live_nodes(former_);
    find_users(live);
    graph_->checks = live_checks(former_, live);
    graph_->question = former_.question;
    std::vector<Value> moved(former_.nodes().size());
    for (const Node& node : former_.nodes()) {
      current_ = former_.value(node.id);
      if (!live[node.id]) continue;
      std::vector<Value> inputs;
      for (const Value input : node.inputs) inputs.push_back(moved[input.id()]);
      moved[node.id] = rebuild(node, inputs, static_cast<int>(users_[node.id].size()));
    }
    for (const Output& output : former_.outputs) graph_->outputs.push_back({output.name, moved[output.value.id()]});
    graph_->stamp.clear();
    return std::move(graph_);
  }

  int uses(Value value) const override { return value.id() < std::ssize(uses_) ? uses_[value.id()] : 0; }
  Value former() const override { return current_; }
  const std::vector<Value>& former_users(Value value) const override { return users_.at(value.id()); }

  bool changed = false;
  std::vector<std::string> refusals;

 private:
  struct Seen {
    Value node, result;
  };

  void find_users(const std::vector<bool>& live) {
    users_.resize(former_.nodes().size());
    for (const Output& output : former_.outputs) users_[output.value.id()].emplace_back();
    for (int id = static_cast<int>(users_.size()); id-- > 0;) {
      if (!live[id]) continue;
      // One that only binds symbols must still count as a user of its operands.
      if (users_[id].empty() && is_control(former_.nodes()[id].op)) users_[id].emplace_back();
      std::ranges::reverse(users_[id]);
      for (const Value input : former_.value(id).node().inputs) users_[input.id()].push_back(former_.value(id));
    }
  }

  Value rebuild(const Node& node, const std::vector<Value>& inputs, int users) {
    // The uses that were kept for this node pass to its result.
    const auto take_over = [&](Value result) {
      count(result, users);
      for (const Value input : inputs) count(input, -1);
    };
    const auto add_copy = [&] {
      graph_->stamp = node.origin;
      const Value copy = graph_->add(node.op, inputs);
      copy.node().names = node.names;
      take_over(copy);
      return copy;
    };
    // It is neither offered nor merged with a twin: two Seeds differ, and so may two runs of a body.
    if (is_control(node.op)) return add_copy();

    std::vector<Seen>& alike = seen_[NodeHash(node.op, inputs).value()];
    std::erase_if(alike, [&](const Seen& seen) { return uses(seen.result) == 0 && seen.result.constant() == nullptr; });
    for (const auto& [twin, result] : alike) {
      if (twin.node().inputs != inputs || twin.node().op != node.op) continue;
      changed = true;
      take_over(result);
      add_names(result, node.names);
      if (result.id() >= twin.id()) add_origin(result.node().origin, node.origin);
      return result;
    }
    const Value copy = add_copy();
    Value result = copy;
    // A replacement that was already there has been offered before.
    for (Value offered; !offered || result.id() > offered.id();) {
      offered = result;
      result = offer(offered);
    }
    alike.push_back({copy, result});
    return result;
  }

  Value offer(Value value) {
    for (const Rule& rule : rules_) {
      if (rewriter_.steps_ >= rewriter_.most_steps_) break;
      const auto first_new = static_cast<int>(graph_->nodes().size());
      const Rewrite rewrite = attempt(rule, value);
      if (rewrite.value) {
        ++rewriter_.steps_;
        ++rewriter_.counts_[rule.name];
        if (rewriter_.steps_ == rewriter_.most_steps_) {
          rewriter_.log_.debug(strf("step {} is {} at {}", rewriter_.steps_, rule.name, describe(value.node().origin)));
        }
        splice(value, rewrite.value, first_new);
        return rewrite.value;
      }
      if (!rewrite.reason.empty() && rewriter_.log_.on_message) {
        refusals.push_back(strf("{}: no {}: {}", describe(value.node().origin), rule.name, rewrite.reason));
      }
    }
    return value;
  }

  Rewrite attempt(const Rule& rule, Value value) {
    try {
      const Rewrite rewrite = rule.apply(value, *this);
      // Sizes that are equal only by a check can come out spelled differently.
      if (rewrite.value && rewrite.value.type() != value.type()) return decline("the type would change");
      return rewrite;
    } catch (const Failure& failure) {
      if (failure.fault() != Fault::input) throw;
      return decline("the shapes would be too large or too complex");
    }
  }

  void splice(Value old, Value replacement, int first_new) {
    changed = true;
    const int users = uses(old);
    count(replacement, users);
    const std::vector<Value> gone = count(old, -users);
    const Origin origin = inherited(gone, first_new);
    for (int id = first_new; id < std::ssize(graph_->nodes()); ++id) graph_->value(id).node().origin = origin;
    add_names(replacement, std::exchange(old.node().names, {}));
    for (const Value value : gone) {
      // Frees the steps on the way to folded weights at once.
      if (value.constant() != nullptr && value.constant()->bytes().data.use_count() == 1) value.node().op = Identity{};
    }
  }

  /// The origin of new nodes that replace `gone[0]` and the others that only it needed. A layer is not named after the
  /// node that held its weights, nor after a norm of which it only takes the scale.
  Origin inherited(const std::vector<Value>& gone, int first_new) const {
    Origin main, lesser;
    for (const Value value : gone) {
      const bool is_lesser = value != gone[0] && value.as<Map>() != nullptr;
      if (value.constant() == nullptr) add_origin(is_lesser ? lesser : main, value.node().origin);
    }
    for (int id = first_new; id < std::ssize(graph_->nodes()); ++id) {
      for (const Value input : graph_->value(id).node().inputs) {
        if (input.id() >= first_new || input.as<Norm>() == nullptr) continue;
        for (const auto& source : input.node().origin) std::erase(lesser, source);
      }
    }
    add_origin(main, lesser);
    return main;
  }

  /// Only a value with uses counts as a user of its operands. Returns the values that lost their last use.
  std::vector<Value> count(Value value, int change) {
    uses_.resize(graph_->nodes().size());
    std::vector<Value> gone;
    for (std::vector<Value> pending{value}; !pending.empty(); change = change > 0 ? 1 : -1) {
      const Value next = pending.back();
      pending.pop_back();
      const bool was_used = uses_[next.id()] > 0;
      uses_[next.id()] += change;
      if (was_used == (uses_[next.id()] > 0)) continue;
      if (was_used) gone.push_back(next);
      pending.insert(pending.end(), next.node().inputs.begin(), next.node().inputs.end());
    }
    return gone;
  }

  Rewriter& rewriter_;
  const Rules& rules_;
  const Graph& former_;
  std::vector<std::vector<Value>> users_;  ///< By former node.
  Value current_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  std::vector<int> uses_;  ///< By new node.
  std::unordered_map<size_t, std::vector<Seen>> seen_;
};

Rules operator+(Rules first, const Rules& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool Rewriter::once(const Rules& rules) {
  Pass pass(*this, rules);
  rebuilt_ = pass.run();
  graph_ = rebuilt_.get();
  if (!pass.changed) {
    for (const std::string& refusal : pass.refusals) log_.debug(refusal);
  }
  return pass.changed;
}

void Rewriter::repeat(const Rules& rules) {
  for (int pass = 0; pass < most_passes; ++pass) {
    log_.progress("simplifying", pass, most_passes);
    if (!once(rules)) break;
  }
}

std::unique_ptr<Graph> Rewriter::finish() {
  once({});
  for (const auto& [name, count] : counts_) log_.debug(strf("{}: applied {} times", name, count));
  return std::move(rebuilt_);
}

}  // namespace kiln
