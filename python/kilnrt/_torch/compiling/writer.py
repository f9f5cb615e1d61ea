"""Writes ATen's operators as ONNX's, by a rule for each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx.node import Node, map_arg

from .sizes import SYMBOLIC, Size, formula_of

OPSET = 29
# With their codes in ONNX.
TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.bfloat16: 16,
}
# By the name of the class in sympy or in PyTorch.
FUNCTIONS_OF_SIZES = {
    **{name: name for name in ("Add", "Mul", "Max", "Min", "Mod")},
    "PythonMod": "Mod",
    "IntTrueDiv": "Div",
    "FloatTrueDiv": "Div",
    "FloatPow": "Pow",
}
ROUNDINGS = {"FloorToInt": "Floor", "CeilToInt": "Ceil", "RoundToInt": "Round", "TruncToInt": "Identity"}


class UnsupportedError(Exception):
    """Says why a node stays in PyTorch."""


def require(holds: Any, why_not: str) -> None:
    if not holds:
        raise UnsupportedError(why_not)


@dataclass(frozen=True)
class Value:
    name: str
    dtype: torch.dtype
    shape: tuple[Size, ...] = ()  # Known only for the operands that a rule is given.

    @property
    def rank(self) -> int:
        return len(self.shape)


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """For "name.overload", or for every overload of "name". A rule gets all the arguments of the schema, in order."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def rule_for(target: Any) -> Rule | None:
    if not isinstance(target, torch._ops.OpOverload) or target.namespace not in ("aten", "prims"):
        return None
    name = str(target).removeprefix("aten.")
    return None if target._schema.is_mutable else RULES.get(name, RULES.get(name.rpartition(".")[0]))


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    return isinstance(example_of(node), (*SYMBOLIC, int, float))


def described(name: str, example: torch.Tensor) -> Value:
    return Value(name, example.dtype, tuple(map(formula_of, example.shape)))


class Writer:
    """A graph in the making. `result` describes the first result of the node in hand."""

    def __init__(self) -> None:
        self.nodes: list[tuple[str, list[str], list[str], str, dict[str, Any]]] = []
        self.literals: list[tuple[Value, list[Any]]] = []
        self.sizes: dict[Any, Value] = {}  # The formulas that have been written, each as a scalar.
        self.open_symbols: list[Any] = []  # Those that no input's shape gives. Each is the value of its own name.
        self.scope = ""
        self.node: Any = None
        self.result = Value("", torch.float32)

    def op(self, kind: str, *inputs: Value | None, gives: torch.dtype | None = None, **attributes: Any) -> Value:
        """The result has the type of the first input, unless `gives` says otherwise."""
        assert inputs[0] is not None
        return self.ops(kind, inputs, [gives or inputs[0].dtype], **attributes)[0]

    def ops(
        self, kind: str, inputs: Sequence[Value | None], types: Sequence[torch.dtype], **attributes: Any
    ) -> list[Value]:
        label = f"{self.scope}:{len(self.nodes)}"
        results = [Value(f"{label}.{i}", dtype) for i, dtype in enumerate(types)]
        given = {name: value for name, value in attributes.items() if value is not None}
        self.nodes.append((kind, [x.name if x else "" for x in inputs], [y.name for y in results], label, given))
        return results

    def literal(self, numbers: Any, dtype: torch.dtype) -> Value:
        listed = isinstance(numbers, list)
        value = Value(f"literal:{len(self.literals)}", dtype, (len(numbers),) if listed else ())
        self.literals.append((value, numbers if listed else [numbers]))
        return value

    def cast(self, x: Any, dtype: torch.dtype | None = None) -> Value:
        """Of a tensor, a number or a formula; by default to the type of the node's result."""
        dtype = dtype or self.result.dtype
        if isinstance(x, sympy.Basic):
            x = self.size(x)
        if not isinstance(x, Value):
            require(isinstance(x, int | float), f"Kiln has no numbers like {x!r}")
            return self.literal(x, dtype)
        if x.dtype == dtype:
            return x
        return Value(self.op("Cast", x, to=TYPES[dtype]).name, dtype, x.shape)

    def ints(self, sizes: Sequence[Size]) -> Value:
        if not any(isinstance(size, sympy.Basic) for size in sizes):
            return self.literal(list(sizes), torch.int64)
        parts = [self.op("Reshape", self.cast(size, torch.int64), self.ints([1])) for size in sizes]
        return self.op("Concat", *parts, axis=0)

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        return Value(self.op("Reshape", x, self.ints(shape), allowzero=1).name, x.dtype, tuple(shape))

    def expand(self, x: Value, shape: Sequence[Size]) -> Value:
        return Value(self.op("Expand", x, self.ints(shape)).name, x.dtype, tuple(shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        shape = tuple(x.shape[axis] for axis in order) if x.shape else ()
        return Value(self.op("Transpose", x, perm=list(order)).name, x.dtype, shape)

    def size(self, formula: Any) -> Value:
        if formula not in self.sizes:
            self.sizes[formula] = self.spell(formula)
        return self.sizes[formula]

    def spell(self, formula: Any) -> Value:
        name, parts = type(formula).__name__, formula.args
        dtype = torch.int64 if formula.is_integer else torch.float64
        if formula.is_Number:
            return self.literal(int(formula) if formula.is_integer else float(formula), dtype)
        if formula.is_Symbol:
            self.open_symbols.append(formula)
            return Value(str(formula), dtype)
        if name == "ToFloat":
            return self.cast(parts[0], torch.float64)
        if name in ROUNDINGS:
            return self.cast(self.op(ROUNDINGS[name], self.cast(parts[0], torch.float64)), torch.int64)
        if name == "OpaqueUnaryFn_sqrt":
            return self.op("Sqrt", self.cast(parts[0], torch.float64))
        if name in ("FloorDiv", "CleanDiv"):
            a, b = (self.cast(part, torch.int64) for part in parts)
            truncates = all(part.is_nonnegative for part in parts)
            return self.op("Div", a if truncates else self.op("Sub", a, self.op("Mod", a, b)), b)
        if name in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
            name, parts = "Mul", [parts[0]] * int(parts[1])
        require(name in FUNCTIONS_OF_SIZES, f"Kiln cannot work out the size {formula}")
        return functools.reduce(
            lambda a, b: self.op(FUNCTIONS_OF_SIZES[name], a, b), [self.cast(part, dtype) for part in parts]
        )

    def translate(self, node: Node, values: Mapping[Node, Any]) -> Any:
        """A value, or a list of them with None for each result that Kiln does not give."""
        if node.target is operator.getitem:
            return values[node.args[0]][node.args[1]]
        function = rule_for(node.target)
        if function is None:
            raise UnsupportedError("Kiln has no such operator")
        example = example_of(node)
        examples = example if isinstance(example, list | tuple) else [example]
        self.node, self.result = node, described("", examples[0])
        self.scope = f"{module_of(node)}/{node.name}".lstrip("/")

        given = [
            node.args[i] if i < len(node.args) else node.kwargs.get(argument.name, argument.default_value)
            for i, argument in enumerate(node.target._schema.arguments)
        ]
        made = function(self, *map_arg(given, lambda x: formula_of(example_of(x)) if is_number(x) else values[x]))
        results: list[Value | None] = [None] * len(examples)
        for i, y in enumerate(made if isinstance(made, list | tuple) else [made]):
            results[i] = y and described(self.cast(y, examples[i].dtype).name, examples[i])
        if not isinstance(example, list | tuple):
            return results[0]
        for user in node.users:
            require(user.target is operator.getitem, "its results are used as one list")
            require(not user.users or results[user.args[1]], f"Kiln does not give its result {user.args[1]}")
        return results


def module_of(node: Node) -> str:
    """The path of the submodule that made the node, as in `named_modules`; empty for none."""
    stack = node.meta.get("nn_module_stack")
    path = str(list(stack.values())[-1][0]) if stack else ""
    for noise in ("._modules", "getattr(", ")", "'", "]", " "):
        path = path.replace(noise, "")
    parts = path.replace("[", ".").replace(",", ".").split(".")
    return ".".join(parts[2:] if parts[0] in ("L", "G") else parts)
