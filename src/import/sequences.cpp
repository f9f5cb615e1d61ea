#include "import/sequences.h"

#include <algorithm>

#include "core/error.h"
#include "import/formulas.h"
#include "import/guards.h"

namespace kiln {
namespace {

constexpr int64_t usual_element_size = 4;

/// A sequence of any length. See `Item::Kind::packed`.
struct Packed {
  Value flat, shapes;
  Outline shared;

  static Packed of(Graph& graph, Item sequence, Form form) {
    form.optional = false;
    sequence.present = {};
    const Values parts = flattened(graph, sequence, form);
    return {parts[0], parts[1], form.outlines[0]};
  }
  static Packed of(const Item& sequence) { return {sequence.parts[0], sequence.parts[1], sequence.shared}; }

  Item item() const {
    Item item;
    item.kind = Item::Kind::packed;
    item.dtype = flat.dtype();
    item.parts = {flat, shapes};
    item.shared = shared;
    return item;
  }

  const Dim& length() const { return shapes.dim(0); }
  bool uniform() const { return std::ranges::all_of(shared, &std::optional<Dim>::has_value); }

  /// Of one element, but with `total` along the axis `joined`.
  Shape shape_at(Foresight& foresight, Value position, int64_t joined = -1, Value total = {}) const {
    if (shared.empty()) return {};
    const Value row = gather(shapes, position, 0);
    Values sizes;
    for (int64_t axis = 0; axis < std::ssize(shared); ++axis) {
      const Value own = shared[axis] ? sizes_tensor(flat.graph(), {*shared[axis]}) : slice(row, 0, axis, 1);
      sizes.push_back(axis == joined ? total : own);
    }
    return foresight.measure(concat(sizes, 0), any_count, usual_element_size);
  }

  /// Where an element starts in `flat`.
  Value offset_of(Value position) const {
    if (shared.empty()) return position;
    const Value counts = remove_axes(reduce(Reduce::Kind::product, shapes, {1}), {1});
    return reshape(sum(where(positions(flat.graph(), length()) < position, counts, 0), {0}), {});
  }
};

/// A position in a sequence, as far as it is known. A list that cannot be packed needs it as a number.
struct Place {
  std::optional<int64_t> in_list;
  Value value;
};

Place place_in(Foresight& foresight, const Item& sequence, Value position, int64_t beyond, bool packable) {
  if (!is_integer(position.dtype())) fail("the position must be an integer, not {}", name_of(position.dtype()));
  Graph& graph = foresight.graph();
  position = reshape(position, {});
  const Dim length = sequence_length(sequence);
  const bool listed = sequence.kind == Item::Kind::list;
  const std::optional<Dim> known =
      listed && !packable ? foresight.ask(position, "the position").integer_at(0) : foresight.partly(position)[0];
  if (!known) {
    const Value at = wrap_negative(position, length);
    const Value inside = (at > -1) & (at < size_scalar(at, length + beyond));
    return {.value = provided_that(foresight, inside, "the position must lie inside the sequence", at)};
  }
  const std::string need = strf("the position {} must lie inside a sequence of {}", known->text(), length.text());
  const Dim at = checked_position(graph, *known, length, need, beyond);
  if (listed && at.is_constant()) return {.in_list = at.value()};
  return {.value = reshape(sizes_tensor(graph, {at}), {})};
}

Value holds_nowhere(Value test) { return reshape(sum(cast(test, DType::i64), axes_between(0, test.rank())), {}) < 1; }

/// Along the first axis.
Value spliced(Value x, Value part, Value at) {
  const Value both = concat({x, part}, 0);
  if (!at) return both;
  const Value i = positions(x.graph(), both.dim(0));
  const Value length = size_scalar(i, part.dim(0));
  return gather(both, where(i < at, i, where(i < at + length, i - at + size_scalar(i, x.dim(0)), i - length)), 0);
}

Value cut_out(Value x, Value at, const Dim& length) {
  const Value i = positions(x.graph(), x.dim(0) - length);
  return gather(x, where(i < at, i, i + size_scalar(i, length)), 0);
}

/// For each position along an axis that is cut into parts, where its part starts and how long that is.
struct Parts {
  Value start, length;

  Parts(Value lengths, const Dim& total) {
    Graph& graph = lengths.graph();
    const Value ends = graph.add(Accumulate{Accumulate::Kind::sum, 0}, {lengths});
    const Value part = remove_axes(sum(cast(ends <= positions(graph, total, 0, 2), DType::i64), {1}), {1});
    length = gather(lengths, part, 0);
    start = gather(ends, part, 0) - length;
  }
};

Item packed_split(Value x, int64_t axis, Value lengths) {
  Graph& graph = x.graph();
  const Dim outer = product(sizes_between(x, 0, axis));
  const Dim& total = x.dim(axis);
  Value rows = reshape(x, {outer * total, product(sizes_between(x, axis + 1, x.rank()))});
  if (outer != 1) {
    const Parts parts(lengths, total);
    const Value row = positions(graph, outer * total);
    const Value start = gather(parts.start, row / size_scalar(row, outer), 0);
    const Value length = gather(parts.length, row / size_scalar(row, outer), 0);
    const Value within = row - start * size_scalar(row, outer);
    rows = gather(rows, within / length * size_scalar(row, total) + start + apply(Fn::mod, {within, length}), 0);
  }
  const Value is_axis = equal(positions(graph, x.rank()), size_scalar(lengths, axis));
  Outline shared(x.shape().begin(), x.shape().end());
  shared[axis].reset();
  const Value shapes = where(is_axis, insert_axes(lengths, {1}), sizes_tensor(graph, x.shape()));
  return Packed{reshape(rows, {product(x.shape())}), shapes, shared}.item();
}

Item uniform_split(Value x, int64_t axis, const Dim& count, const Dim& length, bool keep_axis) {
  const Value all = move_axis(keep_axis ? split_axis(x, axis, {count, length}) : x, axis, 0);
  const Shape shape = sizes_between(all, 1, all.rank());
  const Value shapes = broadcast_to(sizes_tensor(x.graph(), shape), {count, std::ssize(shape)});
  return Packed{reshape(all, {product(all.shape())}), shapes, {shape.begin(), shape.end()}}.item();
}

Item listed_split(Value x, int64_t axis, const Shape& lengths, bool keep_axis) {
  Values parts = cut_along(x, axis, lengths);
  for (Value& part : parts) part = keep_axis ? part : remove_axes(part, {axis});
  return Item::list_of(x.dtype(), std::move(parts));
}

}  // namespace

Dim sequence_length(const Item& sequence) {
  return sequence.kind == Item::Kind::list ? Dim(std::ssize(sequence.parts)) : sequence.parts[1].dim(0);
}

Value element_at(Foresight& foresight, const Item& sequence, Value position) {
  const std::optional<Form> form = packed_form(Form::of(sequence), Form::of(sequence));
  const Place place = place_in(foresight, sequence, position, 0, form.has_value());
  if (place.in_list) return sequence.parts[*place.in_list];
  const Packed packed = Packed::of(foresight.graph(), sequence, *form);
  const Shape shape = packed.shape_at(foresight, place.value);
  if (packed.uniform()) return gather(reshape(packed.flat, Shape{packed.length()} + shape), place.value, 0);
  return reshape(gather(packed.flat, positions(foresight.graph(), product(shape)) + packed.offset_of(place.value), 0),
                 shape);
}

Item with_inserted(Foresight& foresight, const Item& sequence, Value element, Value position) {
  const Item single = Item::list_of(sequence.dtype, {element});
  const std::optional<Form> form = packed_form(Form::of(sequence), Form::of(single));
  Place place;
  if (position) place = place_in(foresight, sequence, position, 1, form.has_value());
  if (sequence.kind == Item::Kind::list && !place.value) {
    Values elements = sequence.parts;
    elements.insert(elements.begin() + place.in_list.value_or(std::ssize(elements)), element);
    return Item::list_of(sequence.dtype, std::move(elements));
  }
  if (!form) {
    fail("the elements of a sequence of open length must all have {} axes, but one is {}; fix its length with --shape",
         sequence.shared.size(), element.type().text());
  }
  const Packed all = Packed::of(foresight.graph(), sequence, *form);
  const Packed added = Packed::of(foresight.graph(), single, *form);
  return Packed{spliced(all.flat, added.flat, place.value ? all.offset_of(place.value) : Value()),
                spliced(all.shapes, added.shapes, place.value), all.shared}
      .item();
}

Item with_erased(Foresight& foresight, const Item& sequence, Value position) {
  const std::optional<Form> form = packed_form(Form::of(sequence), Form::of(sequence));
  const Place place = place_in(foresight, sequence, position, 0, form.has_value());
  if (place.in_list) {
    Values elements = sequence.parts;
    elements.erase(elements.begin() + *place.in_list);
    return Item::list_of(sequence.dtype, std::move(elements));
  }
  const Packed all = Packed::of(foresight.graph(), sequence, *form);
  const Dim count = product(all.shape_at(foresight, place.value));
  return Packed{cut_out(all.flat, all.offset_of(place.value), count), cut_out(all.shapes, place.value, 1), all.shared}
      .item();
}

Value joined_elements(Foresight& foresight, const Item& sequence, int64_t axis, bool stacked) {
  const int64_t added = stacked ? 1 : 0;
  if (sequence.kind == Item::Kind::list) {
    if (sequence.parts.empty()) fail("the sequence is empty, so the result has no shape");
    axis = resolve_axis(axis, sequence.parts[0].rank() + added);
    Values parts = sequence.parts;
    for (Value& part : parts) part = stacked ? insert_axes(part, {resolve_axis(axis, part.rank() + 1)}) : part;
    return concat(parts, axis);
  }
  Graph& graph = foresight.graph();
  Packed packed = Packed::of(sequence);
  const Value first = scalar(packed.shapes, 0);
  axis = resolve_axis(axis, std::ssize(packed.shared) + added);
  for (int64_t other = 0; other < std::ssize(packed.shared); ++other) {
    if (packed.shared[other] || (!stacked && other == axis)) continue;
    const Value sizes = slice(packed.shapes, 1, other, 1);
    const Value agree = holds_nowhere(~equal(sizes, gather(sizes, first, 0)));
    packed.flat = provided_that(foresight, agree, strf("the elements must agree on axis {}", other), packed.flat);
  }
  if (stacked || packed.shared[axis]) {
    const Value all =
        move_axis(reshape(packed.flat, Shape{packed.length()} + packed.shape_at(foresight, first)), 0, axis);
    return stacked ? all : merge_axes(all, axis, axis + 2);
  }
  const Value lengths = remove_axes(slice(packed.shapes, 1, axis, 1), {1});
  const Shape shape = packed.shape_at(foresight, first, axis, sum(lengths, {0}));
  const Dim outer = product({shape.begin(), shape.begin() + axis});
  if (outer == 1) return reshape(packed.flat, shape);
  const Value rows = reshape(packed.flat, {outer * shape[axis], product({shape.begin() + axis + 1, shape.end()})});
  const Parts parts(lengths, shape[axis]);
  const Value within = positions(graph, outer, 0, 2) * parts.length + positions(graph, shape[axis]) - parts.start;
  return reshape(gather(rows, parts.start * size_scalar(within, outer) + within, 0), shape);
}

Item split_evenly(Value x, int64_t axis, const Dim& length, bool keep_axis) {
  Graph& graph = x.graph();
  graph.require(Check::Relation::at_most, 1, length, "the length of a part must be positive");
  const Dim& total = x.dim(axis);
  const Dim count = max(ceil_div(total, max(length, 1)), 0);
  if (count.is_constant() && count != 0 && count.value() <= most_listed_parts) {
    Shape lengths(count.value(), length);
    lengths.back() = total - length * (count - 1);
    return listed_split(x, axis, lengths, keep_axis);
  }
  if (count * length == total) return uniform_split(x, axis, count, length, keep_axis);
  const Value left = graph.add(Iota{count, total, -length});
  return packed_split(x, axis, min(left, size_scalar(left, length)));
}

Item split_by_lengths(Foresight& foresight, Value x, int64_t axis, Value lengths) {
  const Dim& count = lengths.dim(0);
  if (count.is_constant() && count.value() <= most_listed_parts) {
    return listed_split(x, axis, foresight.measure_parts(lengths, x.dim(axis)), true);
  }
  // One number that is broadcast, as PyTorch writes a split into rows.
  const bool repeated = lengths.as<Reindex>() != nullptr && product(lengths.input(0).shape()) == 1;
  const std::optional<Dim> length = repeated ? foresight.partly(lengths.input(0))[0] : std::nullopt;
  if (length) return uniform_split(x, axis, count, *length, true);
  lengths = cast(lengths, DType::i64);
  const Value fits =
      equal(reshape(sum(lengths, {0}), {}), size_scalar(lengths, x.dim(axis))) & holds_nowhere(lengths < 0);
  return packed_split(provided_that(foresight, fits, "the parts must add up to the axis", x), axis, lengths);
}

}  // namespace kiln
