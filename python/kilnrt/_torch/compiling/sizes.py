"""Open sizes as plain formulas. Comparing PyTorch's own symbolic numbers would tie the graph to the example."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

Size = Any  # An int, or a sympy expression.
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def formula_of(number: Any) -> Size:
    if not isinstance(number, SYMBOLIC):
        return number
    formula = number.node.expr
    return formula if formula.free_symbols else evaluated(formula, {})


def evaluated(formula: Size, values: Mapping[Any, int]) -> Any:
    if not isinstance(formula, sympy.Basic):
        return formula
    number = formula.xreplace({symbol: sympy.Integer(values[symbol]) for symbol in formula.free_symbols})
    return int(number) if number.is_Integer else float(number) if number.is_Number else bool(number)


def symbols_in(value: Any) -> set[Any]:
    """Of numbers, of the layouts of tensors, and of lists of those."""
    numbers = []
    for leaf in pytree.tree_leaves(value):
        if not isinstance(leaf, torch.Tensor):
            numbers.append(leaf)
        elif leaf.layout == torch.strided and not leaf.is_nested:
            numbers += [*leaf.shape, *leaf.stride(), leaf.storage_offset()]
    return {symbol for number in numbers if isinstance(number, SYMBOLIC) for symbol in number.node.expr.free_symbols}


@dataclass(frozen=True)
class Layout:
    """A tensor without its elements."""

    dtype: torch.dtype
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        shape, strides = tuple(map(formula_of, tensor.shape)), tuple(map(formula_of, tensor.stride()))
        return cls(tensor.dtype, shape, strides, formula_of(tensor.storage_offset()))

    def at(self, values: Mapping[Any, int]) -> Layout:
        shape, strides = (tuple(evaluated(size, values) for size in sizes) for sizes in (self.shape, self.strides))
        return Layout(self.dtype, shape, strides, evaluated(self.offset, values))

    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost. Those that say nothing keep their place."""
        telling = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis] > 0]
        ordered = iter(sorted(telling, key=lambda axis: -self.strides[axis]))
        return [next(ordered) if axis in telling else axis for axis in range(len(self.shape))]

    def dense_strides(self, order: Sequence[int]) -> tuple[int, ...]:
        """Along an axis of size 1 any stride will do, so that one is kept."""
        strides, step = list(self.strides), 1
        for axis in reversed(order):
            if self.shape[axis] > 1:
                strides[axis] = step
                step *= self.shape[axis]
        return tuple(strides)
