#include "import/broadcast.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "graph/builder.h"
#include "graph/symbols.h"
#include "import/proofs.h"

namespace kiln {
namespace {

bool checked_equal(const Graph& graph, const Dim& a, const Dim& b) {
  Shape equals{a};
  for (size_t i = 0; i < equals.size(); ++i) {
    for (const Check& check : recent_checks(graph)) {
      if (check.relation != Check::Relation::equal || (check.left != equals[i] && check.right != equals[i])) continue;
      const Dim& other = check.left == equals[i] ? check.right : check.left;
      if (other == b) return true;
      if (std::ranges::find(equals, other) == equals.end()) equals.push_back(other);
    }
  }
  return false;
}

/// Splits the symbols' ranges until the bounds of the sizes rule each part out.
class LoneOneSearch {
 public:
  LoneOneSearch(const Graph& graph, const Dim& size, const Dim& other) : size_(size), other_(other) {
    size.collect_symbols(whole_);
    other.collect_symbols(whole_);
    for (const Check& check : recent_checks(graph)) {
      const auto involved = [&](const auto& symbol) { return whole_.contains(symbol.first); };
      if (std::ranges::all_of(symbols_used_by(check), involved)) checks_.push_back(&check);
    }
  }

  bool finds() {
    if (ruled_out(whole_)) return false;
    for (const auto& symbol : whole_) raise_least(symbol.first);
    return finds(whole_, 0);
  }

 private:
  /// Drops the small values of one symbol that fail a check, as those do that no window fits.
  void raise_least(const std::string& name) {
    Symbols low = whole_;
    Interval& range = whole_.at(name);
    for (int64_t stride = 1; stride > 0 && range.least + stride <= range.greatest && --steps_left_ > 0;) {
      low[name] = {range.least, range.least + stride - 1};
      const bool dropped = ruled_out(low);
      range.least += dropped ? stride : 0;
      stride = dropped && stride < INT32_MAX ? stride * 2 : stride / 2;
    }
  }

  bool finds(const Symbols& box, size_t depth) {
    if (--steps_left_ < 0) return true;
    if (ruled_out(box)) return false;
    std::vector<std::string> wide;
    for (const auto& [name, range] : box) {
      if (range.least < range.greatest) wide.push_back(name);
    }
    if (wide.empty()) return true;
    const std::string& name = wide[depth % wide.size()];
    const auto [least, greatest] = box.at(name);
    // Sizes of 1 come from small symbols, so the cuts are geometric.
    const auto mean =
        static_cast<int64_t>(std::sqrt(std::fabs(static_cast<double>(least) * static_cast<double>(greatest))));
    const int64_t cut = std::clamp(least <= 1 ? std::max<int64_t>(least, -1) : mean, least, greatest - 1);
    Symbols low = box;
    Symbols high = box;
    low[name].greatest = cut;
    high[name].least = cut + 1;
    return finds(low, depth + 1) || finds(high, depth + 1);
  }

  bool ruled_out(const Symbols& box) const {
    const auto inside = [&](const Dim& dim) {
      return dim.substitute([&](const Dim::Atom& atom) { return Dim::symbol(atom.name, box.at(atom.name)); });
    };
    const Dim size = inside(size_);
    const Dim other = inside(other_);
    if (size.bounds().least > 1 || size.bounds().greatest < 1 || other == 1 || other == size) return true;
    return std::ranges::any_of(checks_, [&](const Check* check) {
      const Interval slack = inside(check->right - check->left).bounds();
      return slack.greatest < 0 || (check->relation == Check::Relation::equal && slack.least > 0);
    });
  }

  const Dim& size_;
  const Dim& other_;
  Symbols whole_;
  std::vector<const Check*> checks_;
  int steps_left_ = 600;
};

}  // namespace

Dim broadcast_size(const Graph& graph, const Dim& a, const Dim& b) {
  if (a == 1 || b == 1 || a == b) return a == 1 ? b : a;
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  if (!may_be_one_alone(graph, a, b)) return a;
  if (!may_be_one_alone(graph, b, a)) return b;
  return max(a, b) * min(min(a, b), 1);  // 1 gives way to 0 as well.
}

bool may_be_one_alone(const Graph& graph, const Dim& size, const Dim& other) {
  if (size == other || other == 1 || size.bounds().least > 1 || size.bounds().greatest < 1) return false;
  if (checked_equal(graph, size, other)) return false;
  try {
    return LoneOneSearch(graph, size, other).finds();
  } catch (const Failure& failure) {
    // Some part of the ranges divides by zero or overflows, which proves nothing.
    if (failure.fault() != Fault::input) throw;
    return true;
  }
}

Value stretched_to(Value x, const Shape& shape) {
  Shape target = x.shape();
  auto wanted = shape.rbegin();
  for (auto size = target.rbegin(); size != target.rend() && wanted != shape.rend(); ++size, ++wanted) {
    if (!size->is_constant() && may_be_one_alone(x.graph(), *size, *wanted)) *size = *wanted;
  }
  return target == x.shape() ? x : x.graph().add(Stretch{target}, {x});
}

std::vector<Value> stretched_together(std::vector<Value> operands, int matrix_axes) {
  if (operands.empty()) return operands;
  const int rank = std::ranges::max(operands, {}, &Value::rank).rank();
  Shape shape(rank, 1);
  for (const Value operand : operands) {
    for (int axis = 0; axis < operand.rank() - matrix_axes; ++axis) {
      Dim& size = shape[rank - operand.rank() + axis];
      size = broadcast_size(operand.graph(), size, operand.dim(axis));
    }
  }
  for (Value& operand : operands) operand = stretched_to(operand, shape);
  return operands;
}

Value expanded(Value x, Shape shape) {
  Graph& graph = x.graph();
  x = with_rank(x, std::max(x.rank(), static_cast<int>(shape.size())));
  shape.insert(shape.begin(), x.rank() - shape.size(), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim asked = shape[axis];
    shape[axis] = broadcast_size(graph, asked, x.dim(axis));
    if (asked == 1 || asked == shape[axis]) continue;
    const Dim counts = may_be_one_alone(graph, asked, shape[axis]) ? min(max(asked - 1, 1 - asked), 1) : 1;
    graph.require(Check::Relation::equal, asked * counts, shape[axis] * counts,
                  strf("{} must broadcast with the shape on axis {}", x.type().text(), axis));
  }
  return broadcast_to(stretched_to(x, shape), shape);
}

}  // namespace kiln
