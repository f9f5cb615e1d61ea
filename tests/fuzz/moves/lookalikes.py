"""Activations, norms and attention as models spell them out, often with one detail that makes them something else."""

import math

import numpy as np

from ..net import BOOL, F32
from ..sizes import is_fixed, product
from .elementwise import scale_and_shift
from .layers import epilogue, is_full, matmul, swap_last
from .table import move


class Flaws:
    """Each call may put something else in place of what the pattern needs."""

    def __init__(self, net):
        self.net, self.share = net, net.choice((0, 0.15))

    def __call__(self, right, *wrong):
        return self.net.choice(wrong) if self.net.chance(self.share) else right

    def number(self, value):
        return self(value, value * 1.002, value * 2, -value)

    def tensor(self, x):
        return self(x, *(y for y in self.net.pool if (y.shape, y.dtype) == (x.shape, x.dtype)))


def tame(net):
    """Small enough for Exp, in FP16 too."""
    return net.op("Clip", net.real(lambda x: x.dtype == F32), -5, 5)


@move(4)
def spelled_activation(net):
    x, flaw = tame(net), Flaws(net)

    def same():
        return net.op("Tanh", x) if flaw(False, True) else x

    def gated(gate):
        half, one = flaw.number(0.5), flaw.number(1)
        return net.choice((lambda: same() * (gate + one) * half, lambda: same() * half * (gate + one)))()

    def cube():
        return net.map("Pow", same(), flaw(3, 2)) if net.chance(0.5) else x * same() * x

    def decay():
        return net.op("Exp", net.op("Neg", x) if net.chance(0.5) else x * flaw(-1, 1, -1.002)) + flaw(1, 1.002, 2)

    slope = flaw.number(math.sqrt(2 / math.pi))
    net.choice(
        (
            lambda: flaw.number(1) / decay(),
            lambda: same() / decay(),
            lambda: net.op("Log", net.op("Exp", x) + flaw(1, 1.002, 2)),
            lambda: same() * net.op(flaw("Sigmoid", "HardSigmoid"), x),
            lambda: same() * net.op(flaw("Tanh", "Erf"), net.op("Softplus", x)),
            lambda: gated(net.op(flaw("Erf", "Tanh"), x / flaw.number(math.sqrt(2)))),
            lambda: gated(net.op("Tanh", (x + cube() * flaw.number(0.044715)) * slope)),
        )
    )()


@move(4)
def spelled_norm(net):
    x, flaw = net.real(lambda x: x.rank > 0 and x.dtype == F32 and is_full(x)), Flaws(net)
    axes = net.choice(([-1], net.subset(range(x.rank)) or [0]))

    def mean(y):
        return net.reduce(flaw("ReduceMean", "ReduceMax"), y, flaw(axes, [net.axis(x)]))

    def square(y):
        return net.map("Pow", y, 2) if net.chance(0.5) else y * y

    form = net.choice(("rms", "centred", "centred", "moments"))
    centre = mean(flaw.tensor(x)) if form != "rms" else None
    top = x if form == "rms" else x - centre if flaw(True, False) else centre - x
    variance = net.map("Max", mean(square(x)) - square(centre), 0) if form == "moments" else mean(square(top))
    padded = variance + net.choice((1e-5, 1e-3, 0.5))
    top = flaw.tensor(top)
    y = net.choice(
        (
            lambda: top / net.op("Sqrt", padded),
            lambda: top * net.op("Reciprocal", net.op("Sqrt", padded)),
            lambda: top * net.map("Pow", padded, flaw(-0.5, 0.5, -1)),
            lambda: top * net.partner(top) / net.op("Sqrt", padded),
            lambda: top * (1 / net.op("Sqrt", padded) * net.partner(top)),
        )
    )()
    epilogue(net, y, -1)


@move(2)
def spelled_softmax(net):
    x, flaw = tame(net), Flaws(net)
    axes = [net.axis(x)]
    if is_full(x) and net.chance(0.5):
        x = x - net.reduce("ReduceMax", x, flaw(axes, [net.axis(x)]))
    power = net.op("Exp", x)
    total = net.reduce("ReduceSum", power, flaw(axes, list(range(x.rank))))
    if is_full(x) and net.chance(0.3):
        flaw.tensor(x) - net.op("Log", total)
    else:
        flaw.tensor(power) / total


def heads_of(net, x, heads, width):
    """[B, S, C] to [B, H, S, D], through a product."""
    y = matmul(net, x, net.weight((x.shape[2], heads * width), F32, 0.5 / math.sqrt(x.shape[2])))
    y = scale_and_shift(net, y, -1) if net.chance(0.4) else y
    return net.transpose(net.reshape(y, (*x.shape[:2], heads, width)), (0, 2, 1, 3))


def masked(net, scores):
    """Every row keeps a key."""
    shape = [net.choice((1, size)) for size in scores.shape[:-1]] + [scores.shape[-1]]
    keep = net.input(shape, BOOL, lambda _, sizes: net.values(sizes, BOOL) | (np.arange(sizes[-1]) == sizes[-1] // 2))
    fill = net.choice((-np.inf, float(np.finfo(F32).min), -1e4, -3))
    with net.aside():  # Other moves would make NaN of the fill.
        if net.chance(0.3):
            return scores + net.map("Where", keep, net.constant(np.array(0, F32)), fill)
        if net.chance(0.5):
            return net.map("Where", keep, scores, np.array(fill, F32))
        return net.map("Where", net.op("Not", keep), np.array(fill, F32), scores)


@move(5)
def attention(net):
    flaw = Flaws(net)
    heads, width = net.randint(1, 3), net.choice((1, 3, 8, 16, 20, 32, 64, 80))
    if net.chance(0.5):
        x = net.real(lambda x: x.rank == 3 and x.dtype == F32 and is_full(x) and is_fixed(x.shape[2]))
        q, k, v = (heads_of(net, x, heads, width) for _ in range(3))
    else:
        batch = [net.any_size(0), heads][net.choice((0, 0, 1, 2)) :]
        shared = [net.choice((size, size, 1)) for size in batch]
        queries, keys = net.any_size(0.5), net.any_size(0.5)
        q, k = net.input([*batch, queries, width]), net.input([*shared, keys, width])
        v = net.choice((lambda: k, lambda: net.input([*shared, keys, net.choice((width, net.size()))])))()
    batch = q.shape[:-2]
    if len(batch) == 2 and batch == k.shape[:-2] and net.chance(0.2):
        q, k, v = (net.reshape(x, (product(batch), *x.shape[2:])) for x in (q, k, v))
    scale = flaw.number(1 / math.sqrt(width))
    where = net.randrange(3)
    scores = matmul(net, q * scale if where == 0 else q, swap_last(net, k * scale if where == 1 else k))
    if net.chance(0.3):
        scores = net.map(net.choice(("Add", "Sub")), *net.shuffled([scores, net.partner(scores)]))
    if where == 2:
        scores = scores * scale if net.chance(0.5) else scores / (1 / scale)
    has_mask = net.chance(0.5)
    scores = masked(net, scores) if has_mask else scores
    weights = net.op(flaw("Softmax", "Sigmoid"), scores)
    if not has_mask and flaw(False, True):
        weights = net.op(net.choice(("Softmax", "LogSoftmax")), scores, axis=net.choice((-1, -2)))
    if net.chance(0.2):
        weights = net.map("Where", net.op("IsNaN", weights, dtype=BOOL), flaw(0, 1), weights)
    y = matmul(net, weights, v)
    if y.rank == 4 and net.chance(0.7):
        y = net.transpose(y, (0, 2, 1, 3))
        y = net.reshape(y, (*y.shape[:2], product(y.shape[2:])))
    epilogue(net, y, -1)
