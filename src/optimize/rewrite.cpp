#include "optimize/rewrite.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "core/error.h"
#include "graph/symbols.h"
#include "optimize/twins.h"

namespace kiln {
namespace {

/// Real models settle in a few. The graph is right after any pass.
constexpr int most_passes = 32;
/// Keeps the collapse of a long chain linear.
constexpr size_t longest_origin = 128;

void add_origin(Origin& to, const Origin& more) {
  if (to.size() == longest_origin && (more.empty() || more[0]->position >= to.back()->position)) return;
  to = to.empty() ? more : merged(to, more);
  if (to.size() > longest_origin) to.resize(longest_origin);
}

void add_names(Value to, std::vector<std::string> names) {
  std::vector<std::string>& all = to.node().names;
  all.insert(all.end(), std::make_move_iterator(names.begin()), std::make_move_iterator(names.end()));
}

/// As an operand of a live node, or as an output.
std::vector<int> count_uses(const Graph& graph, const std::vector<bool>& live) {
  std::vector<int> uses(live.size());
  for (const Output& output : graph.outputs) ++uses[output.value.id()];
  for (int id = static_cast<int>(live.size()); id-- > 0;) {
    if (!live[id]) continue;
    const Node& node = graph.nodes()[id];
    // One that only binds symbols must still count as a user of its operands.
    if (uses[id] == 0 && is_control(node.op)) uses[id] = 1;
    for (const Value input : node.inputs) ++uses[input.id()];
  }
  return uses;
}

Rewrite attempt(const Rule& rule, Value value, const Usage& usage) {
  try {
    const Rewrite rewrite = rule.apply(value, usage);
    // Sizes that are equal only by a check can come out spelled differently.
    if (rewrite.value && rewrite.value.type() != value.type()) return decline("the type would change");
    return rewrite;
  } catch (const Failure& failure) {
    if (failure.fault() != Fault::input) throw;
    return decline("the shapes would be too large or too complex");
  }
}

/// What rules may ask of the graph as it was before a pass.
class FormerGraph : public Usage {
 public:
  Value former() const override { return current_; }

  const std::vector<Value>& former_users(Value value) const override {
    if (users_.empty()) {
      users_.resize(live_.size());
      for (int id = 0; id < std::ssize(live_); ++id) {
        if (!live_[id]) continue;
        for (const Value input : former_.nodes()[id].inputs) users_[input.id()].push_back(former_.value(id));
      }
      for (size_t id = 0; id < live_.size(); ++id) users_[id].resize(former_uses_[id]);
    }
    return users_.at(value.id());
  }

 protected:
  /// Takes the counts from `counted` if there is one, which saves walking the graph.
  explicit FormerGraph(const Graph& graph, const FormerGraph* counted = nullptr)
      : former_(graph),
        live_(counted != nullptr ? counted->live_ : live_nodes(graph)),
        former_uses_(counted != nullptr ? counted->former_uses_ : count_uses(graph, live_)) {}
  ~FormerGraph() = default;

  const Graph& former_;
  const std::vector<bool> live_;
  const std::vector<int> former_uses_;
  Value current_;

 private:
  mutable std::vector<std::vector<Value>> users_;  ///< Listed when they are first asked for.
};

}  // namespace

/// Most passes would change nothing, and finding that out in place costs a fraction of building the graph again. What
/// rules build here stays behind as dead nodes.
class Rewriter::Probe final : public FormerGraph {
 public:
  explicit Probe(Graph& graph) : FormerGraph(graph), graph_(graph) {}

  int uses(Value value) const override { return value.id() < std::ssize(live_) ? former_uses_[value.id()] : 0; }

  /// Whether a node is there twice, or a rule applies. Once it says so, it is of no more use.
  bool finds_work(Rules rules, const Log& log) {
    std::erase_if(rules, [&](const Rule& rule) { return !tried_.insert(rule.name).second; });
    std::optional<Twins> twins;
    if (std::exchange(is_first_, false)) twins.emplace(live_.size(), [](Value /*result*/) { return true; });
    std::vector<std::string> refusals;
    for (int id = 0; id < std::ssize(live_) && (twins || !rules.empty()); ++id) {
      if (!live_[id]) continue;
      current_ = graph_.value(id);
      const Node& node = current_.node();
      if (is_control(node.op)) continue;
      if (twins) {
        const size_t hash = Twins::hash_of(node.op, node.inputs);
        if (twins->find(hash, node.op, node.inputs)) return true;
        twins->add(hash, {current_, current_});
      }
      graph_.stamp = node.origin;
      for (const Rule& rule : rules) {
        const Rewrite rewrite = attempt(rule, current_, *this);
        if (rewrite.value) return true;
        if (rewrite.reason.empty() || !log.on_message) continue;
        refusals.push_back(strf("{}: no {}: {}", describe(node.origin), rule.name, rewrite.reason));
      }
    }
    for (const std::string& refusal : refusals) log.debug(refusal);
    return false;
  }

 private:
  Graph& graph_;
  bool is_first_ = true;
  std::set<std::string_view> tried_;
};

class Rewriter::Pass final : public FormerGraph {
 public:
  Pass(Rewriter& rewriter, const Rules& rules)
      : FormerGraph(*rewriter.graph_, std::exchange(rewriter.probe_, nullptr).get()),
        rewriter_(rewriter),
        rules_(rules),
        twins_(std::ranges::count(live_, true),
               [this](Value result) { return uses(result) > 0 || result.constant() != nullptr; }) {}

  std::unique_ptr<Graph> run() {
    const GivenGraph lent = former_;
    const bool keeps_former = std::ranges::any_of(rules_, &Rule::looks_ahead);
    transfer_nodes(keeps_former ? lent : rewriter_.graph_, live_, *graph_, [&](Node node) {
      if (keeps_former) current_ = former_.value(node.id);
      const int users = former_uses_[node.id];
      return rebuild(std::move(node), users);
    });
    return std::move(graph_);
  }

  int uses(Value value) const override { return value.id() < std::ssize(uses_) ? uses_[value.id()] : 0; }

 private:
  /// The node's inputs are in the new graph already.
  Value rebuild(Node node, int users) {
    // The uses that were kept for this node pass to its result.
    const auto take_over = [&](Value result, const std::vector<Value>& inputs) {
      count(result, users);
      for (const Value input : inputs) count(input, -1);
    };
    const auto add_copy = [&] {
      const Value copy = add_node(*graph_, std::move(node));
      take_over(copy, copy.node().inputs);
      return copy;
    };
    // It is neither offered nor merged with a twin: two Seeds differ, and so may two runs of a body.
    if (is_control(node.op)) return add_copy();

    const size_t hash = Twins::hash_of(node.op, node.inputs);
    if (const auto twin = twins_.find(hash, node.op, node.inputs)) {
      take_over(twin->result, node.inputs);
      add_names(twin->result, std::move(node.names));
      if (twin->result.id() >= twin->node.id()) add_origin(twin->result.node().origin, node.origin);
      return twin->result;
    }
    const Value copy = add_copy();
    Value result = copy;
    // A replacement that was already there has been offered before.
    for (Value offered; !offered || result.id() > offered.id();) {
      offered = result;
      result = offer(offered);
    }
    twins_.add(hash, {copy, result});
    is_copy_.resize(graph_->nodes().size());
    is_copy_[copy.id()] = true;
    return result;
  }

  Value offer(Value value) {
    for (const Rule& rule : rules_) {
      if (rewriter_.steps_ >= rewriter_.most_steps_) break;
      const auto first_new = static_cast<int>(graph_->nodes().size());
      const Value replacement = attempt(rule, value, *this).value;
      if (!replacement) continue;
      ++rewriter_.steps_;
      ++rewriter_.counts_[rule.name];
      if (rewriter_.last_ != nullptr && rewriter_.last_->number <= rewriter_.steps_) {
        *rewriter_.last_ = {rewriter_.steps_, rule.name, value.node().origin};
      }
      splice(value, replacement, first_new);
      return replacement;
    }
    return value;
  }

  void splice(Value old, Value replacement, int first_new) {
    const int users = uses(old);
    count(replacement, users);
    const std::vector<Value> gone = count(old, -users);
    const Origin origin = inherited(gone, first_new);
    for (int id = first_new; id < std::ssize(graph_->nodes()); ++id) graph_->value(id).node().origin = origin;
    add_names(replacement, std::exchange(old.node().names, {}));
    for (const Value value : gone) release(value);
  }

  /// Frees what a dead node holds, such as a step on the way to folded weights. A constant may yet be used again, and
  /// the operator of a copy is still compared with later ones.
  void release(Value value) const {
    Node& node = value.node();
    if (value.constant() != nullptr && value.constant()->bytes().data.use_count() > 1) return;
    const bool is_compared = node.id >= std::ssize(is_copy_) || is_copy_[node.id];
    if (value.as<Input>() != nullptr) return;
    if (value.constant() != nullptr || !is_compared) node.op = Identity{};
    node.origin = Origin();
    node.names = std::vector<std::string>();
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
    for (pending_.push_back(value); !pending_.empty(); change = change > 0 ? 1 : -1) {
      const Value next = pending_.back();
      pending_.pop_back();
      const bool was_used = uses_[next.id()] > 0;
      uses_[next.id()] += change;
      if (was_used == (uses_[next.id()] > 0)) continue;
      if (was_used) gone.push_back(next);
      pending_.insert(pending_.end(), next.node().inputs.begin(), next.node().inputs.end());
    }
    return gone;
  }

  Rewriter& rewriter_;
  const Rules& rules_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  std::vector<int> uses_;      ///< By new node.
  std::vector<bool> is_copy_;  ///< By new node: whether a former node was this, before any rule.
  std::vector<Value> pending_;
  Twins twins_;
};

Rules operator+(Rules first, const Rules& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Rewriter::Rewriter(GivenGraph graph, const Log& log, size_t most_steps, RewriteStep* last)
    : graph_(std::move(graph)), log_(log), most_steps_(most_steps), last_(last) {}

Rewriter::~Rewriter() = default;

bool Rewriter::once(const Rules& rules) {
  if (probe_ == nullptr && graph_.owned() != nullptr) probe_ = std::make_unique<Probe>(*graph_.owned());
  if (probe_ != nullptr && !probe_->finds_work(steps_ < most_steps_ ? rules : Rules(), log_)) return false;
  graph_ = Pass(*this, rules).run();
  return true;
}

void Rewriter::repeat(const Rules& rules) {
  for (int pass = 0; pass < most_passes; ++pass) {
    log_.progress("simplifying", pass, most_passes);
    if (!once(rules)) break;
  }
}

std::unique_ptr<Graph> Rewriter::finish() {
  for (const auto& [name, count] : counts_) log_.debug(strf("{}: applied {} times", name, count));
  return Pass(*this, {}).run();
}

}  // namespace kiln
