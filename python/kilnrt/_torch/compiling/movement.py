"""Rules for operators that make, view and move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from .elementwise import name_in_hand
from .sizes import Size, formula_of
from .writer import Value, Writer, example_of, require, rule

END = 2**63 - 1


@rule("alias.default", "detach.default", "clone.default", "lift_fresh_copy.default", "_to_copy.default")
@rule("prims.convert_element_type.default")
def same_elements(w: Writer, x: Value, *settings: Any) -> Value:
    return x


@rule("view.default", "_unsafe_view.default", "_reshape_alias.default", "squeeze", "unsqueeze.default")
def reshape(w: Writer, x: Value, *settings: Any) -> Value:
    return w.reshape(x, w.result.shape)


@rule("as_strided.default")
def restrided(w: Writer, x: Value, shape: Any, strides: Any, offset: Any = None) -> Value:
    """PyTorch marks a pooled tensor as channels-last by giving its axes of size 1 other strides."""
    before, after = example_of(w.node.args[0]), example_of(w.node)
    same = x.shape == w.result.shape and offset in (None, 0) and formula_of(before.storage_offset()) == 0
    steps = zip(x.shape, map(formula_of, before.stride()), map(formula_of, after.stride()), strict=False)
    require(same and all(size == 1 or old == new for size, old, new in steps), "it reads memory in another order")
    return x


@rule("expand.default")
def expand(w: Writer, x: Value, *settings: Any) -> Value:
    return w.expand(x, w.result.shape)


@rule("copy.default", "fill.Scalar", "fill.Tensor", "full.default", "full_like.default")
def filled(w: Writer, like: Any, source: Any, *settings: Any) -> Value:
    return w.expand(w.cast(source), w.result.shape)


@rule("new_full.default")
def new_full(w: Writer, like: Value, shape: Any, fill: Any, *settings: Any) -> Value:
    return filled(w, like, fill)


@rule("scalar_tensor.default")
def scalar_tensor(w: Writer, number: Any, *settings: Any) -> Value:
    return w.cast(number)


@rule("zeros.default", "zeros_like.default", "new_zeros.default", "zero.default")
@rule("empty.memory_format", "empty_like.default", "new_empty.default")
def zeros(w: Writer, *settings: Any) -> Value:
    return filled(w, None, 0)


@rule("ones.default", "ones_like.default", "new_ones.default")
def ones(w: Writer, *settings: Any) -> Value:
    return filled(w, None, 1)


def counting(w: Writer, count: Size) -> Value:
    return w.op("Range", *(w.cast(number, torch.int64) for number in (0, count, 1)))


@rule("arange.default", "arange.start", "arange.start_step")
def arange(w: Writer, *arguments: Any) -> Value:
    overload = str(w.node.target).rpartition(".")[2]
    start, step = 0 if overload == "default" else arguments[0], arguments[2] if overload == "start_step" else 1
    whole = all(sympy.sympify(number).is_integer for number in (start, step))
    require(whole or w.result.dtype.is_floating_point, "it counts integers in steps that are not whole")
    dtype = torch.int64 if whole else torch.float64
    steps = w.op("Mul", w.cast(counting(w, w.result.shape[0]), dtype), w.cast(step, dtype))
    return w.op("Add", steps, w.cast(start, dtype))


def axis_of(x: Value, dim: int) -> int:
    require(x.rank > 0, "it works along an axis of a tensor that has none")
    return dim % x.rank


@rule("permute.default")
def permute(w: Writer, x: Value, order: Sequence[int]) -> Value:
    return w.transpose(x, [axis % x.rank for axis in order])


@rule("transpose.int", "t.default")
def transpose(w: Writer, x: Value, a: int = 0, b: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[a], order[b] = order[b], order[a]
    return w.transpose(x, order)


def sliced(w: Writer, x: Value, axis: int, start: Size, end: Size, step: Size = 1) -> Value:
    return w.op("Slice", x, w.ints([start]), w.ints([end]), w.ints([axis]), w.ints([step]))


@rule("slice.Tensor")
def slice_(w: Writer, x: Value, dim: int, start: Size, end: Size, step: Size) -> Value:
    if w.result.shape == x.shape:
        return x
    require(isinstance(step, int), "its step follows an open size")
    return sliced(w, x, dim, start or 0, END if end is None else end, step)


@rule("select.int")
def select(w: Writer, x: Value, dim: int, index: Size) -> Value:
    return w.op("Gather", x, w.cast(index, torch.int64), axis=dim)


@rule("split.Tensor", "split_with_sizes.default", "unsafe_split.Tensor")
def split(w: Writer, x: Value, sizes: Any, dim: int) -> list[Value]:
    count = len(w.node.meta["val"])
    starts = [sum(sizes[:i]) if isinstance(sizes, list | tuple) else sizes * i for i in range(count)]
    return [sliced(w, x, dim, start, end) for start, end in zip(starts, [*starts[1:], END], strict=True)]


@rule("unbind.int")
def unbind(w: Writer, x: Value, dim: int) -> list[Value]:
    return [select(w, x, dim, index) for index in range(len(w.node.meta["val"]))]


@rule("cat.default")
def cat(w: Writer, parts: Sequence[Value], dim: int) -> Value:
    kept = [w.cast(part) for part in parts if part.shape != (0,)]  # PyTorch lets such a part go with any shape.
    return w.op("Concat", *kept, axis=dim) if kept else parts[0]


@rule("flip.default")
def flip(w: Writer, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = sliced(w, x, dim, -1, -END, -1)
    return x


@rule("repeat.default")
def repeat(w: Writer, x: Value, counts: Sequence[Size]) -> Value:
    return w.op("Tile", w.reshape(x, (1,) * (len(counts) - x.rank) + x.shape), w.ints(counts))


@rule("tril.default", "triu.default")
def triangle(w: Writer, x: Value, diagonal: Size) -> Value:
    return w.op("Trilu", x, w.cast(diagonal, torch.int64), upper=int(name_in_hand(w) == "triu"))


@rule("constant_pad_nd.default")
@rule(*(f"{kind}_pad{rank}d.default" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def pad(w: Writer, x: Value, amounts: Sequence[Size], fill: Any = None) -> Value:
    mode = {"constant": "constant", "reflection": "reflect", "replication": "edge"}[name_in_hand(w).split("_")[0]]
    cuts = any(not sympy.sympify(amount).is_nonnegative for amount in amounts)
    require(mode == "constant" or not cuts, "it both cuts and pads")
    untouched = [0] * (x.rank - len(amounts) // 2)
    pads = [*untouched, *amounts[-2::-2], *untouched, *amounts[::-2]]
    return w.op("Pad", x, w.ints(pads), None if fill is None else w.cast(fill), mode=mode)


@rule("embedding.default")
def embedding(w: Writer, table: Value, indices: Value, *settings: Any) -> Value:
    return w.op("Gather", table, indices, axis=0)


@rule("index_select.default")
def index_select(w: Writer, x: Value, dim: int, indices: Value) -> Value:
    return w.reshape(w.op("Gather", x, indices, axis=axis_of(x, dim)), w.result.shape)


@rule("gather.default")
def gather(w: Writer, x: Value, dim: int, indices: Value, sparse_gradient: bool) -> Value:
    require(indices.rank == x.rank, "its indices have another number of axes than its input")
    return w.op("GatherElements", x, indices, axis=axis_of(x, dim))


def indexed_axes(indices: Sequence[Value | None]) -> dict[int, Value]:
    given = {axis: index for axis, index in enumerate(indices) if index}
    masked = any(index.dtype in (torch.bool, torch.uint8) for index in given.values())
    require(not masked, "it selects by a mask, so sizes depend on data")
    return given


def coordinates(w: Writer, indices: Sequence[Value]) -> Value:
    """The indices, broadcast and side by side along a new last axis."""
    rank = max(index.rank for index in indices)
    columns = zip(*((1,) * (rank - index.rank) + index.shape for index in indices), strict=True)
    shape = [next((size for size in column if size != 1), 1) for column in columns]
    parts = [w.reshape(w.expand(w.cast(index, torch.int64), shape), [*shape, 1]) for index in indices]
    return Value(w.op("Concat", *parts, axis=-1).name, torch.int64, (*shape, len(parts)))


def placement(axes: Sequence[int], index_rank: int, rank: int) -> list[int]:
    """From the indices' axes followed by the others, to PyTorch's order: neighbouring indices keep their place."""
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return [*range(index_rank, index_rank + before), *range(index_rank), *range(index_rank + before, rank)]


@rule("index.Tensor", "_unsafe_index.Tensor")
def index(w: Writer, x: Value, indices: Sequence[Value | None]) -> Value:
    given = indexed_axes(indices)
    axes = list(given)
    if len(axes) == 1:
        return w.op("Gather", x, given[axes[0]], axis=axes[0])
    where = coordinates(w, list(given.values()))
    y = w.op("GatherND", w.transpose(x, axes + [axis for axis in range(x.rank) if axis not in given]), where)
    return w.transpose(y, placement(axes, where.rank - 1, w.result.rank))


@rule("index_put.default")
def index_put(w: Writer, x: Value, indices: Sequence[Value | None], update: Value, accumulate: bool) -> Value:
    require(not accumulate, "it accumulates")
    if len(indices) == 1 and indices[0] and indices[0].dtype == torch.bool and update.rank == 0:
        mask = w.reshape(indices[0], indices[0].shape + (1,) * (x.rank - indices[0].rank))
        return w.op("Where", mask, w.cast(update), x, gives=x.dtype)
    given = indexed_axes(indices)
    where, others = coordinates(w, list(given.values())), [axis for axis in range(x.rank) if axis not in given]
    shape = [*where.shape[:-1], *(x.shape[axis] for axis in others)]
    require(update.rank <= len(shape), "its values have more axes than their place")
    order = placement(list(given), where.rank - 1, len(shape))
    update = w.transpose(w.expand(w.cast(update), [shape[axis] for axis in order]), inverse(order))
    return w.transpose(w.op("ScatterND", w.transpose(x, [*given, *others]), where, update), inverse([*given, *others]))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@rule("slice_scatter.default")
def slice_scatter(w: Writer, x: Value, part: Value, dim: int, start: Size, end: Size, step: Size) -> Value:
    axis, part = axis_of(x, dim), w.cast(part)
    if part.shape == x.shape:
        return part
    require(isinstance(step, int), "its step follows an open size")
    start, end = start or 0, END if end is None else end
    if step == 1 and part.shape[axis] != 0:
        return w.op("Concat", sliced(w, x, axis, 0, start), part, sliced(w, x, axis, end, END), axis=axis)
    places = sliced(w, counting(w, x.shape[axis]), 0, start, end, step)
    return index_put(w, x, [*[None] * axis, Value(places.name, torch.int64, (part.shape[axis],))], part, False)


@rule("select_scatter.default")
def select_scatter(w: Writer, x: Value, part: Value, dim: int, index: Size) -> Value:
    axis = axis_of(x, dim)
    require(isinstance(index, int), "its index follows an open size")
    part = w.reshape(part, (*part.shape[:axis], 1, *part.shape[axis:]))
    return slice_scatter(w, x, part, axis, index, None if index == -1 else index + 1, 1)
