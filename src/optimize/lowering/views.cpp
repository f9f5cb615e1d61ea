#include "optimize/lowering/views.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::lowering {
namespace {

/// One place of the mixed-radix number that an address is.
struct Digit {
  Dim size, from_stride, to_stride;
};

/// The axes longer than 1, innermost first, if together they are dense.
std::optional<Order> dense_axes(const View& view) {
  Order left;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1) left.push_back(axis);
  }
  Order found;
  for (Dim stride = 1; !left.empty();) {
    const auto next = std::ranges::find_if(left, [&](int axis) { return view.strides[axis] == stride; });
    if (next == left.end()) return std::nullopt;
    stride *= view.shape[*next];
    found.push_back(*next);
    left.erase(next);
  }
  return found;
}

/// Outermost first. Axes that are neighbours on both sides are one digit.
std::vector<Digit> digits_of(const Order& axes, const View& from, const View& to) {
  std::vector<Digit> digits;
  for (const int axis : axes) {
    if (!digits.empty() && to.strides[axis] == digits.back().to_stride * digits.back().size) {
      digits.back().size *= from.shape[axis];
    } else {
      digits.push_back({from.shape[axis], from.strides[axis], to.strides[axis]});
    }
  }
  if (digits.empty()) digits.push_back({1, 1, 0});
  std::ranges::reverse(digits);
  return digits;
}

double typical_factor(const Dim::Atom& atom) {
  constexpr int64_t typical_size = 1024;
  if (atom.kind == Dim::Atom::Kind::symbol) {
    return static_cast<double>(std::clamp(typical_size, atom.bounds.least, atom.bounds.greatest));
  }
  const double left = typical_value(atom.left);
  const double right = typical_value(atom.right);
  if (atom.kind == Dim::Atom::Kind::floor_div) return right == 0 ? 0 : std::floor(left / right);
  return atom.kind == Dim::Atom::Kind::min ? std::min(left, right) : std::max(left, right);
}

}  // namespace

double typical_value(const Dim& dim) {
  auto total = static_cast<double>(dim.constant_term());
  for (const Dim::Term& term : dim.terms()) {
    auto part = static_cast<double>(term.coefficient);
    for (const auto& atom : term.factors) part *= typical_factor(*atom);
    total += part;
  }
  return total;
}

Order row_major(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(int rank) {
  Order order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order order_of(const View& view) {
  const auto telling = [&](int axis) { return view.shape[axis] != 1 && view.strides[axis] != 0; };
  Order order = row_major(view.rank());
  std::erase_if(order, [&](int axis) { return !telling(axis); });
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](int axis) { return std::abs(typical_value(view.strides[axis])); });
  // An axis whose stride says nothing stays beside its logical neighbour.
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (telling(axis)) continue;
    auto place = std::ranges::find(order, axis + 1);
    if (place == order.end() && !order.empty()) place = std::ranges::max_element(order) + 1;
    order.insert(axis == 0 ? order.begin() : place, axis);
  }
  return order;
}

Shape dense_strides(const Shape& shape, const Order& order) {
  Shape strides(shape.size());
  Dim stride = 1;
  for (size_t place = order.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride *= shape[order[place]];
  }
  return strides;
}

View broadcast(View view, const Shape& shape) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1 && shape[axis] != 1) view.strides[axis] = 0;
  }
  view.shape = shape;
  return view;
}

View stretched(View view, const Shape& shape) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != shape[axis]) view.strides[axis] *= min(max(view.shape[axis] - 1, 0), 1);
  }
  view.shape = shape;
  return view;
}

View reindexed(const View& view, const Reindex& op) {
  View result = view;
  result.shape = op.shape;
  result.strides.assign(op.shape.size(), 0);
  for (int axis = 0; axis < view.rank(); ++axis) {
    result.offset += op.start[axis] * view.strides[axis];
    if (op.follows[axis] >= 0) result.strides[op.follows[axis]] += view.strides[axis] * op.step[axis];
  }
  return result;
}

std::optional<View> reshaped(const View& view, const Shape& shape) {
  return relocated({.shape = shape, .strides = kiln::dense_strides(shape)},
                   {.shape = view.shape, .strides = kiln::dense_strides(view.shape)}, view);
}

bool covers(const View& view, const Dim& elements) {
  return view.offset == 0 && product(view.shape) == elements && dense_axes(view).has_value();
}

std::optional<View> relocated(const View& view, const View& from, const View& to) {
  View result = to;
  result.shape = view.shape;
  result.strides.assign(view.shape.size(), 0);
  if (product(view.shape) == 0 || product(from.shape) == 0) return result;
  const std::optional<Order> axes = dense_axes(from);
  if (!axes) return std::nullopt;

  const std::vector<Digit> digits = digits_of(*axes, from, to);
  std::vector<bool> placed(view.shape.size());
  Dim rest = view.offset;
  for (const Digit& digit : digits) {
    const Dim start = floor_div(rest, digit.from_stride);
    rest = rest - start * digit.from_stride;
    result.offset += start * digit.to_stride;
    Dim least = start;
    Dim greatest = start;
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (placed[axis] || view.shape[axis] == 1) continue;
      const std::optional<Dim> step = exact_quotient(view.strides[axis], digit.from_stride);
      if (!step) continue;
      placed[axis] = true;
      result.strides[axis] = *step * digit.to_stride;
      (step->bounds().greatest < 0 ? least : greatest) += *step * (view.shape[axis] - 1);
    }
    // A carry from one digit into the next is what strides cannot express. The outermost has no next.
    const bool carries = !provably_at_most(0, least) || !provably_at_most(greatest + 1, digit.size);
    if (carries && &digit != &digits.front()) return std::nullopt;
  }
  return result;
}

bool is_contiguous(const View& view, int axis) { return view.shape[axis] == 1 || view.strides[axis] == 1; }

bool is_channels_last(const View& view) {
  std::optional<Dim> next;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (axis == 1 || view.shape[axis] == 1) continue;
    const Dim& stride = view.strides[axis];
    if (next ? stride != *next : typical_value(stride) < typical_value(view.shape[1])) return false;
    next = stride * view.shape[axis];
  }
  return is_contiguous(view, 1);
}

bool is_plain(const View& view) {
  const Shape dense = kiln::dense_strides(view.shape);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != dense[axis]) return false;
  }
  return offset_alignment(view) == 16;
}

bool has_fixed_elements(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0 && !view.shape[axis].is_constant()) return false;
  }
  return view.offset.is_constant() && is_static(view.strides);
}

}  // namespace kiln::lowering
