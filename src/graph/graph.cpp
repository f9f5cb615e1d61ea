#include "graph/graph.h"

#include <algorithm>
#include <iterator>

#include "core/error.h"
#include "graph/symbols.h"

namespace kiln {

Origin merged(const Origin& a, const Origin& b) {
  Origin both;
  std::ranges::set_union(a, b, std::back_inserter(both), {}, &SourceNode::position, &SourceNode::position);
  return both;
}

std::string describe(const Origin& origin) {
  if (origin.empty()) return "a node that Kiln added";
  const std::string first = strf("node \"{}\" ({})", origin[0]->name, origin[0]->op);
  return origin.size() == 1 ? first : strf("{} and {} more", first, origin.size() - 1);
}

bool Check::holds(const Bindings& sizes) const {
  const int64_t left_size = left.evaluate(sizes);
  const int64_t right_size = right.evaluate(sizes);
  return relation == Relation::equal ? left_size == right_size : left_size <= right_size;
}

std::string Check::complaint(const Bindings& sizes, std::string_view causes) const {
  return strf("{}: {}, but {} is {} {}\n  this follows from {}", describe(origin), need, left.evaluate(sizes),
              relation == Relation::equal ? "not" : "more than", right.evaluate(sizes), causes);
}

Value Graph::add(Op op, std::vector<Value> operands) {
  for (const Value operand : operands) ensure(operand && &operand.graph() == this, "an operand of another graph");
  Type type;
  try {
    Inference inference(*this, operands);
    type = std::visit([&](const auto& rule) { return rule.infer(inference); }, op);
    if (type.shape.size() > most_axes)
      fail("the result has {} axes, and at most {} are supported", type.rank(), most_axes);
    for (const Dim& size : type.shape) inference.at_most(0, size, "a size cannot be negative");
    static_cast<void>(product(type.shape) * static_cast<int64_t>(size_of(type.dtype)));  // Fails on overflow.
  } catch (const Failure& failure) {
    std::string message = failure.what();
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto& names = operands[i].node().names;
      message +=
          strf("\n  input {}{} is {}", i, names.empty() ? "" : strf(" \"{}\"", names[0]), operands[i].type().text());
    }
    throw Failure(failure.fault(), message);
  }
  const Value value(&nodes_.emplace_back(
      Node{this, static_cast<int>(nodes_.size()), std::move(op), std::move(operands), std::move(type), stamp, {}}));
  if (const auto* input = value.as<Input>()) {
    value.node().names = {input->tensor};
    inputs_.push_back(value);
  }
  return value;
}

void Graph::require(Check::Relation relation, const Dim& left, const Dim& right, std::string_view need) {
  const bool equal = relation == Check::Relation::equal;
  if (!equal && left == 0 && right.bounds().least >= 0) return;  // Every size of every node comes here.
  const Interval slack = (right - left).bounds();
  if (equal ? left == right : slack.least >= 0) return;
  if (slack.greatest < 0 || (equal && slack.least > 0)) {
    fail("{}, but {} is {} {}", need, left.text(), equal ? "not" : "more than", right.text());
  }
  // Looking only at the latest keeps a long chain linear. A repeat is harmless, and `live_checks` drops it.
  const auto latest = checks.end() - std::min<ptrdiff_t>(std::ssize(checks), 256);
  const bool known = std::any_of(latest, checks.end(), [&](const Check& check) {
    return check.relation == relation && check.left == left && check.right == right;
  });
  if (!known) checks.push_back({relation, left, right, std::string(need), stamp});
}

void Graph::test_checks(const Bindings& sizes) const {
  for (const Check& check : checks) {
    if (check.holds(sizes)) continue;

    const Symbols involved = symbols_used_by(check);
    const auto explain = [&](const auto& symbol) { return strf("{} = {}", symbol.first, sizes.at(symbol.first)); };
    std::string message = check.complaint(sizes, join(involved, " and ", explain));
    // Suggest the nearest size of one symbol for which every check on that symbol alone would hold.
    constexpr int64_t search_distance = 256;
    for (int64_t attempt = 2; involved.size() == 1 && attempt < 2 * search_distance; ++attempt) {
      const auto& [name, bounds] = *involved.begin();
      Bindings other = sizes;
      const int64_t size = other[name] += attempt % 2 == 0 ? attempt / 2 : -(attempt / 2);
      const auto holds = [&, &symbol = name](const Check& each) {
        std::map<std::string, Interval> symbols;
        (each.left - each.right).collect_symbols(symbols);
        return symbols.size() != 1 || !symbols.contains(symbol) || each.holds(other);
      };
      if (size >= bounds.least && size <= bounds.greatest && std::ranges::all_of(checks, holds)) {
        message += strf("\n  hint: {} = {} would do", name, size);
        break;
      }
    }
    throw Failure(Fault::input, message);
  }
}

std::map<std::string, Interval> Graph::symbols() const {
  std::map<std::string, Interval> found;
  for (const Value input : inputs_) {
    for (const Dim& size : input.shape()) size.collect_symbols(found);
  }
  return found;
}

std::string Graph::text() const {
  std::string text;
  for (const Node& node : nodes_) {
    text += strf("%{} {} = {}({})", node.id, node.type.text(), describe(node.op),
                 join(node.inputs, ", ", [](Value input) { return strf("%{}", input.id()); }));
    text += node.names.empty() ? "\n" : strf("  # {}\n", join(node.names, ", "));
  }
  for (const Output& output : outputs) text += strf("output \"{}\" = %{}\n", output.name, output.value.id());
  return text;
}

void Inference::expect_count(size_t least, size_t greatest) const {
  if (count() < least || count() > greatest) fail("{} inputs are too {}", count(), count() < least ? "few" : "many");
}

Dim Inference::same(const Dim& a, const Dim& b, std::string_view need) {
  if (a == b) return a;
  graph_.require(Check::Relation::equal, a, b, need);
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  return b.text().size() < a.text().size() ? b : a;
}

Dim Inference::broadcast(const Dim& a, const Dim& b, std::string_view need) {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  return same(a, b, need);
}

void Inference::at_most(const Dim& a, const Dim& b, std::string_view need) {
  graph_.require(Check::Relation::at_most, a, b, need);
}

}  // namespace kiln
