"""A random graph under construction."""

import contextlib
import itertools
import random
from dataclasses import dataclass, field

import numpy as np
from onnx import helper, numpy_helper

from .sizes import RUNS, Open, broadcast, fits, is_fixed, is_measured, most, need, product, runs_of

F16, F32, F64, I32, I64, BOOL = map(np.dtype, ("float16", "float32", "float64", "int32", "int64", "bool"))
MOST_ELEMENTS = 40_000
SMALL = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8)
# On both sides of the widths of vectors and tiles.
EDGES = (8, 9, 12, 15, 16, 16, 17, 24, 31, 32, 32, 33, 40, 48, 63, 64, 64, 65, 72, 96, 127, 128, 129, 200, 257)


def ints(*values):
    return np.array(values, I64)


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(eq=False)
class Tensor:
    net: "Net" = field(repr=False)
    name: str
    dtype: np.dtype
    shape: tuple
    __array_ufunc__ = None  # NumPy leaves `array * tensor` to us.

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_real(self):
        return self.dtype.kind == "f"

    def _either_way(self, op, other):
        return self.net.map(op, *self.net.shuffled([self, other]))

    def __add__(self, other):
        return self._either_way("Add", other)

    def __mul__(self, other):
        return self._either_way("Mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other):
        return self.net.map("Sub", self, other)

    def __rsub__(self, other):
        return self.net.map("Sub", other, self)

    def __truediv__(self, other):
        return self.net.map("Div", self, other)

    def __rtruediv__(self, other):
        return self.net.map("Div", other, self)


class Net(random.Random):
    """Also the source of every choice, so that a seed decides the whole case."""

    def __init__(self, seed, moves):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], [], {}
        self.pool = []  # What is in scope, the inner tensors of patterns too.
        self.tensors = {}
        self.feeds = [{} for _ in range(RUNS)]
        # Each Net favours some moves, so that rare ones meet.
        self.taste = {move: weight * self.choice((0.1, 1, 1, 4)) for move, weight in moves.items()}
        self.depth = 0  # Of bodies.
        self.open_share = self.choice((0, 0, 0.3, 0.5))
        self.open_sizes = []
        self.opset = self.choice((21, 23))
        self._names = itertools.count()

    def chance(self, probability):
        return self.random() < probability

    def shuffled(self, items):
        return self.sample(list(items), len(items))

    def subset(self, items, share=0.5):
        return [item for item in items if self.chance(share)]

    def axis(self, x):
        """Counted from either end."""
        need(x.rank > 0)
        return self.randrange(-x.rank, x.rank)

    def size(self, edge_share=0.35):
        return self.choice(EDGES if self.chance(edge_share) else SMALL)

    def any_size(self, edge_share=0.35, low=1):
        if not self.chance(self.open_share):
            return max(low, self.size(edge_share))
        known = [size for size in self.open_sizes if min(size.runs) >= low]
        if known and self.chance(0.5):
            return self.choice(known)
        runs = [low, max(low + 1, self.size(0)), max(low, self.size(edge_share))]
        self.open_sizes.append(Open(tuple(self.shuffled(runs))))
        return self.open_sizes[-1]

    def values(self, shape, dtype, scale=1.0):
        need(np.prod(shape) <= 4 * MOST_ELEMENTS)
        dtype = np.dtype(dtype)
        if dtype == BOOL:
            return np.asarray(self.numbers.random(shape) < self.choice((0.1, 0.5, 0.5, 0.9)))
        if dtype.kind != "f":
            return np.asarray(self.numbers.integers(0 if dtype.kind == "u" else -9, 10, shape), dtype)
        values = self.numbers.uniform(-2, 2, shape)
        # Quarters are exact in every precision, and bring ties and zeros.
        return np.asarray((np.round(values * 4) / 4 if self.chance(0.35) else values) * scale, dtype)

    def tensor(self, kind, dtype, shape, name=None):
        need(len(shape) <= 6 and most(product(shape)) <= MOST_ELEMENTS and all(most(n) <= 5000 for n in shape))
        x = Tensor(self, name or f"{kind}_{next(self._names)}", np.dtype(dtype), tuple(shape))
        self.tensors[x.name] = x
        return x

    def input(self, shape, dtype=F32, make=None):
        """`make(run, shape)` gives its values. An input with `make` has a purpose, so other moves do not get it."""
        need(not is_measured(*shape))
        x = self.tensor("x", dtype, shape)
        for run, feed in enumerate(self.feeds):
            sizes = [runs_of(size)[run] for size in shape]
            feed[x.name] = np.asarray(make(run, sizes), dtype) if make else self.values(sizes, dtype)
        self.inputs.append(x)
        if not make:
            self.pool.append(x)
        return x

    def constant(self, array):
        x = Tensor(self, f"w_{next(self._names)}", array.dtype, array.shape)
        self.weights[x.name] = numpy_helper.from_array(array, x.name)
        self.tensors[x.name] = x
        return x

    def weight(self, shape, dtype=F32, scale=1.0):
        """New, or shared with another layer, or not constant at all."""
        if not is_fixed(*shape) or self.chance(0.08):
            return self.input(shape, dtype) * scale if scale != 1 else self.input(shape, dtype)
        alike = [x for x in map(self.tensors.get, self.weights) if x.is_real and (x.shape, x.dtype) == (shape, dtype)]
        if alike and len(shape) > 1 and self.chance(0.4):
            return self.choice(alike)
        return self.constant(self.values(shape, dtype, scale))

    def node(self, op, operands, types, **attributes):
        """An operand is a Tensor, an array, None, or a number that takes the type of the last Tensor."""
        like = [x.dtype for x in operands if isinstance(x, Tensor)]
        names = []
        for x in operands:
            if x is not None and not isinstance(x, Tensor):
                x = self.constant(x if isinstance(x, np.ndarray) else np.array(x, like[-1]))
            names.append("" if x is None else x.name)
        results = [self.tensor(op, dtype, shape) for dtype, shape in types]
        self.nodes.append(helper.make_node(op, names, [y.name for y in results], results[0].name, **attributes))
        self.pool += results
        return results

    def op(self, op, *operands, shape=None, dtype=None, **attributes):
        """The result has the type and shape of the first operand, unless they are given."""
        kind = operands[0].dtype if dtype is None else dtype
        return self.node(op, operands, [(kind, operands[0].shape if shape is None else shape)], **attributes)[0]

    def map(self, op, *operands, dtype=None, **attributes):
        shape = broadcast(*(getattr(x, "shape", ()) for x in operands))
        dtype = [x.dtype for x in operands if isinstance(x, Tensor)][-1] if dtype is None else dtype
        return self.op(op, *operands, shape=shape, dtype=dtype, **attributes)

    def cast(self, x, dtype):
        dtype = np.dtype(dtype)
        if x.is_real and dtype.kind in "iu":  # ONNX leaves the rest undefined.
            x = self.op("Clip", x, 0 if dtype.kind == "u" else -100, 100)
        elif x.is_real and dtype == BOOL and x not in self.inputs:  # Rounding can make a sum exactly 0.
            x = self.op("Round", x)
        elif dtype == F16 and x.dtype != BOOL:
            x = self.op("Clip", x, 0, 100) if x.dtype.kind == "u" else self.op("Clip", x, -100, 100)
        return self.op("Cast", x, dtype=dtype, to=onnx_type(dtype))

    def pick(self, suits=lambda x: True):
        """Mostly the newest that suits, so that chains grow, and otherwise one that has a user already."""
        found = [x for x in self.pool if suits(x)]
        need(found)
        return found[-1] if self.chance(0.7) else self.choice(found[-8:] if self.chance(0.6) else found)

    def real(self, suits=lambda x: True):
        return self.pick(lambda x: x.is_real and suits(x))

    def partner(self, x, dtype=None):
        """A tensor that broadcasts with `x`."""
        dtype = x.dtype if dtype is None else dtype
        if self.chance(0.45):
            alike = [y for y in self.pool if y.dtype == dtype and (fits(y.shape, x.shape) or fits(x.shape, y.shape))]
            if alike:
                return self.choice(alike)
        kept = self.choice(([], [1], [x.rank - 1], range(x.rank), self.subset(range(x.rank))))
        shape = [size if axis in kept and not is_measured(size) else 1 for axis, size in enumerate(x.shape)]
        if self.chance(0.15):
            shape = [self.size(0) if size == 1 == own else size for size, own in zip(shape, x.shape, strict=True)]
        while shape and shape[0] == 1 and self.chance(0.7):
            del shape[0]
        if not is_fixed(*shape) or self.chance(0.25):
            return self.input(shape, dtype)
        if self.chance(0.15):
            return self.constant(np.full(shape, self.choice((0, 1, 1, 2)), dtype))
        return self.constant(self.values(shape, dtype))

    def sizes(self, shape):
        """An i64 vector, read off the tensors that have the open sizes. It may also hold -1."""
        if is_fixed(*shape):
            return self.constant(ints(*shape))
        parts = []
        with self.aside():
            for size in shape:
                if is_fixed(size):
                    parts.append(self.constant(ints(size)))
                    continue
                x = self.pick(lambda y, size=size: size in y.shape)
                axis = x.shape.index(size)
                if self.chance(0.5):
                    parts.append(self.op("Shape", x, start=axis, end=axis + 1, shape=(1,), dtype=I64))
                else:
                    one = self.op("Gather", self.op("Shape", x, shape=(x.rank,), dtype=I64), np.array(axis), shape=())
                    parts.append(self.op("Unsqueeze", one, ints(0), shape=(1,)))
            return self.op("Concat", *parts, axis=0, shape=(len(shape),))

    def reshape(self, x, shape):
        """Spelled with the sizes, or with -1 for one."""
        spelled = list(shape)
        in_reach = {size for y in self.pool for size in y.shape}
        unknown = [axis for axis, size in enumerate(shape) if not is_fixed(size) and size not in in_reach]
        need(len(unknown) <= 1)
        for axis in unknown or self.subset(range(len(shape)), 0.3)[:1]:
            others = [*shape[:axis], *shape[axis + 1 :]]
            if 0 not in shape and not is_measured(*others) and all(min(runs_of(size)) > 0 for size in others):
                spelled[axis] = -1
        return self.op("Reshape", x, self.sizes(spelled), shape=shape, allowzero=int(-1 not in spelled))

    def transpose(self, x, order):
        return self.op("Transpose", x, perm=list(order), shape=[x.shape[axis] for axis in order])

    def reduce(self, op, x, axes, keep=True):
        gone = {axis % x.rank for axis in axes}
        shape = [1 if axis in gone else size for axis, size in enumerate(x.shape) if keep or axis not in gone]
        return self.op(op, x, ints(*axes), keepdims=int(keep), shape=shape)

    @contextlib.contextmanager
    def aside(self):
        """What is made inside is not offered to later moves."""
        pool = list(self.pool)
        try:
            yield
        finally:
            self.pool = pool

    @contextlib.contextmanager
    def body(self):
        """Yields the list that gathers the nodes of a subgraph."""
        outer, self.nodes = self.nodes, []
        self.depth += 1
        try:
            with self.aside():
                yield self.nodes
        finally:
            self.nodes = outer
            self.depth -= 1
